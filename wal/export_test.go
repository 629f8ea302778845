package wal

import "github.com/pmemkit/pmem/internal/invariant"

func init() { invariant.Enabled = true }

// QueuedMetaCalls returns how many SetMeta calls wait for the next update.
func (l *Log) QueuedMetaCalls() int { return l.writer.QueuedMetaCalls() }
