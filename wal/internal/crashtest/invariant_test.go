package crashtest

import "github.com/pmemkit/pmem/internal/invariant"

func init() { invariant.Enabled = true }
