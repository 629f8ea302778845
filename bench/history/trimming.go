//go:build linux

package history

import (
	"fmt"
	"path/filepath"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// trimming is a way to keep a log under its cap.
type trimming string

const (
	dropOldest   trimming = "trim-drop-oldest"
	inWriter     trimming = "trim-in-writer"
	inBackground trimming = "trim-in-background"

	earlyDisk = "first-half-disk-MiB"
	lateDisk  = "second-half-disk-MiB"
)

func compareTrimming(r *harness.Run) error {
	for _, load := range []passage{
		{Pmem: true, Cap: 16 << 20, Size: 128, Writers: 1, Batch: 1},
		{Pmem: true, Cap: 64 << 20, Size: 1024, Writers: 1, Batch: 1},
		{Cap: 4 << 20, Size: 1024, Writers: 32, Batch: 1},
		{Cap: 16 << 20, Size: 1024, Writers: 1, Batch: 256},
	} {
		if err := load.compare(r); err != nil {
			return err
		}
	}
	return nil
}

func (p passage) compare(r *harness.Run) error {
	medium, parent := "disk", r.Disk
	if p.Pmem {
		medium, parent = "pmem", r.Tmpfs
	}
	dir, err := r.TempDir(parent)
	if err != nil {
		return err
	}
	worker, err := passageWorkers.Start(r, harness.Process{ForcePmem: p.Pmem})
	if err != nil {
		return err
	}
	p.Dir, p.Quick = filepath.Join(dir, "log"), r.Quick
	var contenders []harness.Contender
	for _, way := range []trimming{dropOldest, inWriter, inBackground} {
		request := p
		request.Way = way
		contenders = append(contenders, harness.Contender{Name: string(way), Round: func() (harness.Sample, error) { return worker.Call(request) }})
	}
	cell := fmt.Sprintf("medium=%s/cap=%dMiB/size=%d/writers=%d/batch=%d", medium, p.Cap>>20, p.Size, p.Writers, p.Batch)
	if err := r.Compare(cell, contenders...); err != nil {
		return err
	}
	r.Report(cell+": rate of DropOldest against the better trimming by hand", min(
		r.Ratio(cell, string(dropOldest), string(inWriter), driver.Rate), r.Ratio(cell, string(dropOldest), string(inBackground), driver.Rate)))
	r.Report(cell+": its most disk use in the second half against the first",
		r.Highest(cell, string(dropOldest), lateDisk)/r.Highest(cell, string(dropOldest), earlyDisk))
	return worker.Stop()
}
