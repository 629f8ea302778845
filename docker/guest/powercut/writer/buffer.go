//go:build guest && inguest

package main

import (
	"context"
	"fmt"
	"os"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// openBuffered opens a log whose commits must end on pmem. It returns how many records the last
// cut left only in the ring.
func (w *workload) openBuffered(dir string, opts *wal.Options) (ringOnly uint64) {
	segmentsEnd := uint64(1)
	if opts.MustExist {
		segmentsEnd = w.endWithoutBuffer(dir, opts)
	}
	w.open(dir, opts)
	s := w.log.Stats()
	if s.Medium != pmem.MediumPmem || s.Buffer.Method != walfile.PmemDrain.String() || !s.PowerSafe {
		w.must(fmt.Errorf("commits end on %v, in the buffer %+v, and PowerSafe is %t", s.Medium, s.Buffer, s.PowerSafe))
	}
	if s.Next < segmentsEnd {
		w.must(fmt.Errorf("the log ends at %d, but its segments alone at %d", s.Next, segmentsEnd))
	}
	return s.Next - segmentsEnd
}

// endWithoutBuffer repairs a copy of the log, which must leave the buffer to the original.
func (w *workload) endWithoutBuffer(dir string, opts *wal.Options) uint64 {
	copied, err := os.MkdirTemp("/tmp", "")
	w.must(err)
	w.must(os.CopyFS(copied, os.DirFS(dir)))
	report, err := wal.Repair(context.Background(), copied, &wal.Options{Logger: opts.Logger})
	w.must(err)
	return report.Next
}
