//go:build linux

// Package raft measures stores under hashicorp/raft.
package raft

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const (
	entryRate  = "entries/s"
	commitRate = "commits/s"

	commandSize = 128
)

var (
	raftEntrySizes = []int{128, 1024}
	// raftWidths are both the batches of StoreLogs and the cluster's numbers of clients.
	raftWidths = []int{1, 64}
)

// Suite is the raft suite.
var Suite = harness.Suite{
	Name: "raft",
	Doc:  "Stores for hashicorp/raft on a disk, alone and under three nodes that share one process and that disk.",
	Run:  runRaft,
}

func runRaft(r *harness.Run) error {
	for _, size := range raftEntrySizes {
		cell := func(batch int) string { return fmt.Sprintf("op=StoreLogs/size=%d/batch=%d", size, batch) }
		if err := compareRaftStores(r, raftRequest{Size: size, Time: r.Duration(300 * time.Millisecond)}, cell); err != nil {
			return err
		}
		for _, batch := range raftWidths {
			label := fmt.Sprintf("%s, batches of %d: rate against ", driver.SizeLabel(size), batch)
			r.Report(label+"raft-boltdb/v2", r.Ratio(cell(batch), "raftstore", "raft-boltdb", entryRate))
			r.Report(label+"raft-wal", r.Ratio(cell(batch), "raftstore", "raft-wal", entryRate))
		}
	}
	if r.MainOnly {
		return nil
	}
	cell := func(clients int) string { return fmt.Sprintf("op=Apply/size=%d/clients=%d", commandSize, clients) }
	return compareRaftStores(r, raftRequest{Cluster: true, Size: commandSize, Time: r.Duration(600 * time.Millisecond)}, cell)
}

// compareRaftStores warms a worker for each store, has them take turns at each width, and stops them.
func compareRaftStores(r *harness.Run, request raftRequest, cell func(width int) string) error {
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	workers := map[string]*harness.Worker[raftRequest]{}
	call := func(store string, width int) (harness.Sample, error) {
		request.Store, request.Width = store, width
		request.Setup = driver.Setup{Dir: filepath.Join(dir, store), Quick: r.Quick}
		return workers[store].Call(request)
	}
	for _, kind := range raftStoreKinds {
		if !r.Selected(kind.name) || r.Context().Err() != nil {
			continue
		}
		if workers[kind.name], err = raftWorkers.Start(r, harness.Process{}); err != nil {
			return err
		}
		if _, err := call(kind.name, warmUpWidth); err != nil {
			return fmt.Errorf("warming up %s: %w", kind.name, err)
		}
	}
	for round := range r.Rounds {
		for _, width := range raftWidths {
			var contenders []harness.Contender
			for _, kind := range raftStoreKinds {
				contenders = append(contenders, harness.Contender{Name: kind.name, Round: func() (harness.Sample, error) { return call(kind.name, width) }})
			}
			if err := r.CompareOnce(round, cell(width), contenders...); err != nil {
				return err
			}
		}
	}
	for _, worker := range workers {
		err = errors.Join(err, worker.Stop())
	}
	return err
}
