//go:build linux

package packs

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const pebble = "pebble"

// request is one round of durable appends to a new log.
type request struct {
	Side  string
	Setup driver.Setup
	Load  driver.Load
	// Text asks for pieces of the file Lines, or of generated text, in place of random bytes.
	Text  bool
	Lines string
}

type appender struct{}

var appenders = harness.RegisterWorker("packs", func() harness.Handler[request] { return appender{} })

func (s *suite) onDisk(writers, size int) func(row) error {
	return func(w row) error {
		return s.appendRounds(w, request{
			Setup: driver.Setup{Dir: s.disk, Growing: true},
			Load:  driver.Load{Writers: writers, Size: size, Time: 200 * time.Millisecond},
		})
	}
}

func (s *suite) onPmem(w row) error {
	dir, err := s.TempDir(s.Tmpfs)
	if err != nil {
		return err
	}
	return s.appendRounds(w, request{
		Setup: driver.Setup{Dir: dir, Pmem: true},
		Load:  driver.Load{Writers: 1, Size: 1 << 10, Time: 150 * time.Millisecond},
	})
}

func (s *suite) onVolume(w row) error {
	volume, err := s.volume()
	if err != nil {
		return err
	}
	return s.appendRounds(w, request{
		Setup: driver.Setup{Dir: volume.Dir, Growing: true},
		Load:  driver.Load{Writers: 96, Size: 8 << 10, Time: 600 * time.Millisecond},
		Text:  true, Lines: *fixture.LinesPath,
	})
}

func (s *suite) appendRounds(w row, ask request) error {
	worker, err := appenders.Start(s.Run, harness.Process{ForcePmem: ask.Setup.Pmem})
	if err != nil {
		return err
	}
	ask.Setup.Dir, ask.Setup.Quick = filepath.Join(ask.Setup.Dir, w.name), s.Quick
	ask.Load.Time = s.Duration(ask.Load.Time)
	err = s.compare(w, driver.Rate, func(side string) (harness.Sample, error) {
		ask.Side = side
		return worker.Call(ask)
	})
	return errors.Join(err, worker.Stop())
}

func (appender) Close() error { return nil }

func (appender) Handle(ask request) (_ harness.Sample, err error) {
	records, err := ask.records()
	if err != nil {
		return nil, err
	}
	store, err := ask.open()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close(), fixture.Discard(ask.Setup.Dir, ask.Setup.Quick)) }()
	if err := driver.Quiesce(ask.Setup); err != nil {
		return nil, err
	}
	meter := driver.Meter{Store: &fixture.Feed{Store: store, Records: records}, Setup: ask.Setup}
	return meter.Round(ask.Load)
}

func (ask request) records() ([][]byte, error) {
	if ask.Text {
		return cutText(ask.Lines, ask.Load.Size)
	}
	// This is longer than any pack, and short enough to stay in the CPU's cache, as a caller's records would.
	return fixture.Cut(fixture.Noise(256<<10), ask.Load.Size), nil
}

func (ask request) open() (driver.Store, error) {
	if ask.Side == pebble {
		return driver.OpenPebble(ask.Setup)
	}
	log, err := fixture.Open(fixture.Log{Dir: ask.Setup.Dir}, sides[ask.Side])
	if err != nil {
		return nil, err
	}
	store := driver.Pmemkit{Log: log}
	if !ask.Setup.Pmem {
		return store, nil
	}
	if log.Stats().Medium == pmem.MediumFile {
		return nil, errors.Join(fmt.Errorf("%s is not taken for pmem", ask.Setup.Dir), log.Close())
	}
	if err := store.Warm(ask.Setup); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return store, nil
}
