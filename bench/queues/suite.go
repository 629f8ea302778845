//go:build linux

// Package queues measures consumers, and searching by time.
package queues

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Suite is the queues suite.
var Suite = harness.Suite{
	Name: "queues",
	Doc:  "Three consumers that acknowledge each record, beside bare followers and bbolt; and IndexAt beside Read.",
	Run:  runQueues,
}

const rate = "records/s"

func runQueues(r *harness.Run) error {
	for _, c := range []comparison{
		{peer: "followers", producers: 1},
		{peer: "followers", producers: 1, onPmem: true},
		{peer: "bbolt", producers: 32},
	} {
		if err := c.run(r); err != nil {
			return err
		}
	}
	return compareSearch(r)
}

// comparison is of consumers with a peer.
type comparison struct {
	peer      string
	producers int
	onPmem    bool
}

func (c comparison) run(r *harness.Run) error {
	const ours = "consumers"
	if !r.SelectedWith(ours, ours, c.peer) {
		return nil
	}
	// A round spans several stores of the acknowledgements. On tmpfs, bare followers keep all of it in memory.
	parent, medium, length := r.Disk, "disk", 2*time.Second
	if c.onPmem {
		parent, medium, length = r.Tmpfs, "forced-pmem", time.Second
	}
	dir, err := r.TempDir(parent)
	if err != nil {
		return err
	}
	worker, err := workers.Start(r, harness.Process{ForcePmem: c.onPmem})
	if err != nil {
		return err
	}
	contender := func(name string) harness.Contender {
		round := load{Queue: name, Dir: filepath.Join(dir, name), Producers: c.producers, Length: r.Duration(length)}
		return harness.Contender{Name: name, Round: func() (harness.Sample, error) {
			sample, err := worker.Call(round)
			return sample, errors.Join(err, fixture.Discard(round.Dir, r.Quick))
		}}
	}
	cell := fmt.Sprintf("medium=%s/producers=%d", medium, c.producers)
	err = r.Compare(cell, contender(ours), contender(c.peer))
	r.Report(fmt.Sprintf("consumers against %s, %s", c.peer, cell), r.Ratio(cell, ours, c.peer, rate))
	return errors.Join(err, worker.Stop())
}
