//go:build libpmem && !cgo

package mapping

// Package libpmem stops this build, and says that the tag needs cgo.
import _ "github.com/pmemkit/pmem/libpmem"
