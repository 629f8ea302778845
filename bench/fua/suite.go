//go:build linux

// Package fua is the suite for auto's choice between a FUA write and a write with a flush.
package fua

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// Suite is the fua suite.
var Suite = harness.Suite{
	Name: "fua",
	Doc:  "One writer of 128 B on simulated devices, where a FUA write takes 2.4 times as long as a write and a flush, or the reverse.",
	Run:  run,
}

const auto, openDirect, bareFlush = "auto", "open_direct", "bare-write-and-fdatasync"

func run(r *harness.Run) error {
	const fast, slow = 1500 * time.Microsecond, 3600 * time.Microsecond
	for _, d := range []struct {
		slower string
		timing timing
	}{{"FUA", timing{slow, fast}}, {"flush", timing{fast, slow}}} {
		dir, err := r.TempDir(r.Disk)
		if err != nil {
			return err
		}
		worker, err := workers.Start(r, harness.Process{}) // A process times its device only once.
		if err != nil {
			return err
		}
		var contenders []harness.Contender
		for _, name := range []string{auto, openDirect, bareFlush} {
			contenders = append(contenders, harness.Contender{Name: name, Round: func() (harness.Sample, error) {
				return worker.Call(request{name, dir, d.timing, r.Duration(100 * time.Millisecond)})
			}})
		}
		cell := "slower=" + d.slower
		if err := r.Compare(cell, contenders...); err != nil {
			return err
		}
		r.Report(fmt.Sprintf("a slow %s: rate of auto against the better of the other two", d.slower),
			min(r.Ratio(cell, auto, openDirect, driver.Rate), r.Ratio(cell, auto, bareFlush, driver.Rate)))
	}
	return nil
}

var workers = harness.RegisterWorker("fua", func() harness.Handler[request] { return worker{} })

type request struct {
	Contender, Dir string
	Timing         timing
	Time           time.Duration
}

type worker struct{}

func (worker) Close() error { return nil }

func (worker) Handle(r request) (harness.Sample, error) {
	defer vfs.Mount(r.Dir, device{vfs.OS, r.Timing})()
	store, err := open(r.Contender, filepath.Join(r.Dir, r.Contender))
	if err != nil {
		return nil, err
	}
	// The first append after Open also readies a segment.
	if err := store.Append([]byte{1}, 1); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	meter := driver.Meter{Store: store, Setup: driver.Setup{Growing: true}}
	sample, err := meter.Round(driver.Load{Size: 128, Writers: 1, Time: r.Time})
	return sample, errors.Join(err, store.Close())
}

func open(contender, path string) (driver.Store, error) {
	if contender == bareFlush {
		file, err := (*vfs.Dir)(nil).Open(path, os.O_RDWR|os.O_CREATE|vfs.Direct, 0o600)
		if err != nil {
			return nil, err
		}
		block, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return flushedBlock{file, block}, nil
	}
	var method walfile.Method
	if err := method.Set(contender); err != nil {
		return nil, err
	}
	log, err := fixture.Open(fixture.Log{Dir: path}, wal.Options{Method: method})
	return driver.Pmemkit{Log: log}, err
}

// flushedBlock writes one block directly and flushes it, which no method does by name.
type flushedBlock struct {
	file  *vfs.File
	block []byte
}

func (f flushedBlock) Append(record []byte, count int) error {
	copy(f.block, record)
	for range count {
		_, err := f.file.WriteAt(f.block, 0)
		if err := errors.Join(err, f.file.Datasync()); err != nil {
			return err
		}
	}
	return nil
}

func (f flushedBlock) Close() error { return errors.Join(unix.Munmap(f.block), f.file.Close()) }
