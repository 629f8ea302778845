//go:build linux

// Package experiment repeats PostgreSQL's WAL experiments with walfile.
package experiment

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/walfile"
)

// Suite is the experiment suite.
var Suite = harness.Suite{
	Name: "experiment",
	Doc:  "PostgreSQL's WAL experiments with walfile: pmem_drain against fdatasync on forced pmem (DRAM), and gather-write on disk.",
	Run:  runExperiment,
}

// experimentSide is a contender, as a change to the load that its cell shares.
type experimentSide struct {
	name   string
	method walfile.Method
	gather bool
}

// experimentCell compares its first side with its second.
type experimentCell struct {
	title  string
	onPmem bool
	sides  [2]experimentSide
	load   experimentLoad
}

func runExperiment(r *harness.Run) error {
	methods := [2]experimentSide{{"pmem_drain", walfile.PmemDrain, false}, {"fdatasync", walfile.Fdatasync, false}}
	writes := [2]experimentSide{{"gather", walfile.OpenDirect, true}, {"page-by-page", walfile.OpenDirect, false}}
	for _, cell := range []experimentCell{
		{"8 KiB sequential writes", true, methods, experimentLoad{PageSize: 8192, Pages: 1, Writers: 1}},
		{"32 writers of 1 KiB", true, methods, experimentLoad{PageSize: 1024, Pages: 1, Writers: 32}},
		{"4 pages of 8 KiB under open_direct", false, writes, experimentLoad{PageSize: 8192, Pages: 4, Writers: 1}},
		{"16 pages of 8 KiB under open_direct", false, writes, experimentLoad{PageSize: 8192, Pages: 16, Writers: 1}},
	} {
		if err := cell.run(r); err != nil {
			return err
		}
	}
	return nil
}

func (c experimentCell) run(r *harness.Run) error {
	parent, medium := r.Disk, "disk"
	c.load.FileSize = 64 << 20
	if c.onPmem {
		// Larger than the CPU's caches, as a log is.
		parent, medium, c.load.FileSize = r.Tmpfs, "forced-pmem", 256<<20
	}
	if r.Quick {
		c.load.FileSize = 1 << 20
	}
	c.load.Length = r.Duration(300 * time.Millisecond)
	dir, err := r.TempDir(parent)
	if err != nil {
		return err
	}
	var contenders []harness.Contender
	var workers []*harness.Worker[experimentLoad]
	for _, side := range c.sides {
		worker, err := experimentWorkers.Start(r, harness.Process{ForcePmem: c.onPmem})
		if err != nil {
			return err
		}
		load := c.load
		load.Path, load.Method, load.Gather = filepath.Join(dir, side.name), side.method, side.gather
		workers = append(workers, worker)
		contenders = append(contenders, harness.Contender{Name: side.name, Round: func() (harness.Sample, error) { return worker.Call(load) }})
	}
	cell := fmt.Sprintf("medium=%s/size=%d/pages=%d/writers=%d", medium, c.load.PageSize, c.load.Pages, c.load.Writers)
	err = r.Compare(cell, contenders...)
	first, second := c.sides[0].name, c.sides[1].name
	r.Report(fmt.Sprintf("%s against %s, %s, %s", first, second, c.title, medium), r.Ratio(cell, first, second, "commits/s"))
	for _, worker := range workers {
		err = errors.Join(err, worker.Stop())
	}
	return errors.Join(err, os.RemoveAll(dir))
}
