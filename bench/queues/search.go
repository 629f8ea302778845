//go:build linux

package queues

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

const (
	// probes is how many cold calls make a round.
	probes  = 16
	latency = "us/op"
)

// search times single calls on a log that has just been opened, with none of its files in the page cache.
type search struct {
	stored         fixture.Log
	oldest, newest time.Time
	random         *rand.Rand
}

func compareSearch(r *harness.Run) error {
	const ours, baseline = "index-at", "random-read"
	if !r.SelectedWith(baseline, baseline, ours) {
		return nil
	}
	size := fixture.LogBytes(r, 10<<30)
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	if err := fixture.RequireRoom(dir, size+size/8); err != nil {
		return err
	}
	s := &search{stored: fixture.KibibyteLog(dir, size), random: rand.New(rand.NewPCG(1, 2))}
	if err := s.fill(); err != nil {
		return err
	}
	const cell = "op=search"
	err = r.Compare(cell, s.contender(ours, s.indexAt), s.contender(baseline, s.read))
	r.Report("IndexAt's time over a random Read's, cold, in "+humanize.IBytes(uint64(size)),
		r.Ratio(cell, ours, baseline, latency))
	return err
}

func (s *search) fill() error {
	log, err := fixture.OpenFilled(s.stored, wal.Options{})
	if err != nil {
		return err
	}
	s.oldest = log.Stats().Oldest
	s.newest, err = log.TimeOf(s.stored.Records)
	return errors.Join(err, log.Close())
}

func (s *search) contender(name string, probe func(*wal.Log) (time.Duration, error)) harness.Contender {
	return harness.Contender{Name: name, Round: func() (harness.Sample, error) {
		var total time.Duration
		for range probes {
			log, err := fixture.Open(s.stored, wal.Options{})
			if err != nil {
				return nil, err
			}
			evicted := fixture.Evict(s.stored.Dir)
			took, err := probe(log)
			if err := errors.Join(evicted, err, log.Close()); err != nil {
				return nil, err
			}
			total += took
		}
		return harness.Sample{latency: total.Seconds() * 1e6 / probes}, nil
	}}
}

func (s *search) read(log *wal.Log) (time.Duration, error) {
	index := 1 + s.random.Uint64N(s.stored.Records)
	start := time.Now()
	err := s.stored.ReadAndCheck(log.Read, index)
	return time.Since(start), err
}

func (s *search) indexAt(log *wal.Log) (time.Duration, error) {
	target := s.oldest.Add(time.Duration(s.random.Int64N(int64(s.newest.Sub(s.oldest)) + 1)))
	start := time.Now()
	index, err := log.IndexAt(target)
	took := time.Since(start)
	if err != nil {
		return 0, err
	}
	found, foundErr := log.TimeOf(index)
	before, beforeErr := log.TimeOf(max(index-1, 1))
	if err := errors.Join(foundErr, beforeErr); err != nil {
		return 0, err
	}
	if target.Sub(found) > time.Second || index > 1 && !before.Before(target) {
		return 0, fmt.Errorf("IndexAt(%v) is %d, a record of %v that follows one of %v", target, index, found, before)
	}
	return took, nil
}
