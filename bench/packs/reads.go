//go:build linux

package packs

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

// fill makes a log of t in parent for each side of w.
func (s *suite) fill(w row, parent string, t text) error {
	for _, side := range s.selected(w) {
		if _, err := s.appendAsync(filepath.Join(parent, w.contender(side)), side, t); err != nil {
			return err
		}
	}
	return nil
}

// readRounds has read measure each side's log in parent, once prepare has settled what is cached of it.
func (s *suite) readRounds(
	w row, parent, unit string, prepare func(dir string) error, read func(*wal.Log) (float64, error),
) error {
	return s.compare(w, unit, func(side string) (harness.Sample, error) {
		dir := filepath.Join(parent, w.contender(side))
		log, err := fixture.Open(fixture.Log{Dir: dir}, wal.Options{ReadOnly: true, Key: sides[side].Key})
		if err != nil {
			return nil, err
		}
		if err := prepare(dir); err != nil {
			return nil, errors.Join(err, log.Close())
		}
		figure, err := read(log)
		return harness.Sample{unit: figure}, errors.Join(err, log.Close())
	})
}

func (t text) check(index uint64, data []byte) error {
	if !bytes.Equal(data, t.lines[index-1]) {
		return fmt.Errorf("record %d is not what was written", index)
	}
	return nil
}

// readAtRandom reads from the page cache. The log is eight times as large as its record cache.
func (s *suite) readAtRandom(w row) error {
	t := s.repeated(64 << 20)
	if err := s.fill(w, s.disk, t); err != nil {
		return err
	}
	return s.readRounds(w, s.disk, "ns/op", fixture.Cache, func(log *wal.Log) (float64, error) {
		// The first reads of the last segment build its index.
		for index := len(t.lines); index > 0; index -= 1000 {
			if _, err := log.Read(uint64(index)); err != nil {
				return 0, err
			}
		}
		start, length, reads := time.Now(), s.Duration(100*time.Millisecond), 0
		for ; reads == 0 || time.Since(start) < length; reads++ {
			index := 1 + rand.Uint64N(uint64(len(t.lines)))
			data, err := log.Read(index)
			if err != nil {
				return 0, err
			}
			if err := t.check(index, data); err != nil {
				return 0, err
			}
		}
		return float64(time.Since(start)) / float64(reads), nil
	})
}

func (s *suite) replayCold(w row) error {
	volume, err := s.volume()
	if err != nil {
		return err
	}
	t := s.repeated(48 << 20)
	if err := volume.Unlimited(func() error { return s.fill(w, volume.Dir, t) }); err != nil {
		return err
	}
	return s.readRounds(w, volume.Dir, megabytes, fixture.Evict, func(log *wal.Log) (float64, error) {
		start, seen := time.Now(), 0
		for record, err := range log.Scan(1) {
			if err != nil {
				return 0, err
			}
			if err := t.check(record.Index, record.Data); err != nil {
				return 0, err
			}
			seen++
		}
		if seen != len(t.lines) {
			return 0, fmt.Errorf("replayed %d of %d records", seen, len(t.lines))
		}
		return t.rate(time.Since(start)), nil
	})
}
