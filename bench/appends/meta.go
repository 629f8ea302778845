//go:build linux

package appends

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

const (
	metaCallers = 64
	barriers    = "barriers"
)

// measureMeta counts the barriers of SetMeta, when many readers save their cursors at once.
func measureMeta(r *harness.Run) error {
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	log, err := fixture.Open(fixture.Log{Dir: dir}, wal.Options{})
	if err != nil {
		return err
	}
	r.Cleanup(log.Close)
	const changed, unchanged = "op=SetMeta/value=changed", "op=SetMeta/value=unchanged"
	for round := range r.Rounds {
		compare := func(cell string, callers int) error {
			return r.CompareOnce(round, cell, harness.Contender{Name: "pmemkit", Round: func() (harness.Sample, error) {
				return setMeta(log, callers, []byte(strconv.Itoa(round)))
			}})
		}
		if err := errors.Join(compare(changed, metaCallers), compare(unchanged, 1)); err != nil {
			return err
		}
	}
	r.Report(fmt.Sprintf("barriers for %d concurrent calls of SetMeta", metaCallers), r.Median(changed, "pmemkit", barriers))
	r.Report("barriers for SetMeta of an unchanged value", r.Median(unchanged, "pmemkit", barriers))
	return nil
}

func setMeta(log *wal.Log, callers int, value []byte) (harness.Sample, error) {
	var running sync.WaitGroup
	gate, failures := make(chan struct{}), make([]error, callers)
	for i := range callers {
		running.Go(func() {
			<-gate
			failures[i] = log.SetMeta(fmt.Sprint("cursor-", i), value)
		})
	}
	before, start := log.Stats().Syncs, time.Now()
	close(gate)
	running.Wait()
	return harness.Sample{"ms": time.Since(start).Seconds() * 1000, barriers: float64(log.Stats().Syncs - before)}, errors.Join(failures...)
}
