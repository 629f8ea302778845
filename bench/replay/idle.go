//go:build linux

package replay

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

const (
	idleFollowers = 400
	coreShare     = "%-of-a-core"
	longestDelay  = "max-delay-ms"
)

func (s *suite) measureIdle() error {
	const cell, name = "op=follow", "idle"
	if err := s.Compare(cell, harness.Contender{Name: name, Round: s.idleRound}); err != nil {
		return err
	}
	s.Report("400 idle read-only followers: % of a core", s.Median(cell, name, coreShare))
	s.Report("400 idle read-only followers: ms until all have a record", s.Median(cell, name, longestDelay))
	return nil
}

// idleRound gives each follower a read-only Log of its own.
func (s *suite) idleRound() (_ harness.Sample, err error) {
	stored := fixture.Log{Dir: filepath.Join(s.dir, "idle")}
	writer, err := fixture.Open(stored, wal.Options{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, writer.Close()) }()
	record := make([]byte, recordSize)
	last, err := writer.Append(record)
	if err != nil {
		return nil, err
	}
	window := s.Duration(time.Second)
	ctx, cancel := context.WithTimeout(s.Context(), 2*window+time.Minute)
	defer cancel()
	var followers sync.WaitGroup
	arrivals := make([]time.Time, idleFollowers)
	failures := make([]error, idleFollowers)
	for i := range idleFollowers {
		log, failure := fixture.Open(stored, wal.Options{ReadOnly: true})
		if failure != nil {
			return nil, failure
		}
		defer func() { err = errors.Join(err, log.Close()) }()
		followers.Go(func() {
			for _, err := range log.Follow(ctx, last+1) {
				arrivals[i], failures[i] = time.Now(), err
				break
			}
		})
	}
	runtime.GC()
	// Followers slow their polling at first. The random part keeps the record out of step with it.
	time.Sleep(window/4 + rand.N(window/8+1))
	cpu, start := harness.CPUTime(), time.Now()
	time.Sleep(window)
	share := 100 * float64(harness.CPUTime()-cpu) / float64(time.Since(start))

	start = time.Now()
	if _, err := writer.Append(record); err != nil {
		return nil, err
	}
	followers.Wait()
	delay := slices.MaxFunc(arrivals, time.Time.Compare).Sub(start)
	return harness.Sample{coreShare: share, longestDelay: delay.Seconds() * 1000}, errors.Join(failures...)
}
