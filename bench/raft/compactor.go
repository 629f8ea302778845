//go:build linux

package raft

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// compactor counts entries, and compacts beside the appends, as raft does, as
// often as raft's default threshold allows. Raft's own timer would mostly fire
// between rounds, and charge the work to another contender.
type compactor struct {
	threshold, trailing uint64
	entries             atomic.Uint64

	started sync.WaitGroup
	running sync.Mutex
	err     error // under running
}

func newCompactor(quick bool) *compactor {
	if quick {
		return &compactor{threshold: 128, trailing: 256}
	}
	defaults := raft.DefaultConfig()
	return &compactor{threshold: defaults.SnapshotThreshold, trailing: defaults.TrailingLogs}
}

// add counts n entries, and starts compact if they pass a multiple of the threshold.
func (c *compactor) add(n uint64, compact func() error) {
	if c.entries.Add(n)%c.threshold >= n {
		return
	}
	c.started.Go(func() {
		c.running.Lock()
		defer c.running.Unlock()
		c.err = errors.Join(c.err, compact())
	})
}

// wait must not run beside add.
func (c *compactor) wait() error {
	c.started.Wait()
	return c.err
}
