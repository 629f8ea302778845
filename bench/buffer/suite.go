//go:build linux

// Package buffer measures a log with a buffer on pmem.
package buffer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// Suite is the buffer suite.
var Suite = harness.Suite{
	Name: "buffer",
	Doc:  "A buffer on forced pmem (DRAM) in front of a disk, beside the disk alone and pmem alone.",
	Run:  runBuffer,
}

const (
	sustainedSize = 8 << 10
	// sustainedTrims of 60 MiB are over twenty times the default ring.
	sustainedTrims = 6
	// sequentialWrite is the size of the writes that find the disk's rate.
	sequentialWrite = 4 << 20
)

var bufferWorkers = harness.RegisterWorker("buffer", func() harness.Handler[bufferRequest] { return new(bufferWorker) })

// bufferRequest asks for a round: of Load, or without one a sustained round.
type bufferRequest struct {
	Setup      driver.Setup
	Ring       string
	Sequential bool
	Load       *driver.Load
}

func runBuffer(r *harness.Run) error {
	disk, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	tmpfs, err := r.TempDir(r.Tmpfs)
	if err != nil {
		return err
	}
	setup := func(parent, name string, onPmem bool) driver.Setup {
		return driver.Setup{Dir: filepath.Join(parent, name), Pmem: onPmem, Quick: r.Quick}
	}
	requests := map[string]bufferRequest{
		"buffer":          {Setup: setup(disk, "buffered", true), Ring: filepath.Join(tmpfs, "ring")},
		"disk":            {Setup: setup(disk, "alone", false)},
		"pmem":            {Setup: setup(tmpfs, "alone", true)},
		"disk-sequential": {Setup: setup(disk, "sequential", false), Sequential: true},
	}
	workers := map[string]*harness.Worker[bufferRequest]{}
	for name, request := range requests {
		if workers[name], err = bufferWorkers.Start(r, harness.Process{ForcePmem: request.Setup.Pmem}); err != nil {
			return err
		}
	}
	compare := func(cell string, load *driver.Load, names ...string) error {
		var list []harness.Contender
		for _, name := range names {
			request := requests[name]
			request.Load = load
			list = append(list, harness.Contender{Name: name, Round: func() (harness.Sample, error) { return workers[name].Call(request) }})
		}
		return r.Compare(cell, list...)
	}
	for _, writers := range []int{1, 16, 32, 64, 96} {
		load := &driver.Load{Size: 128, Writers: writers, Time: r.Duration(200 * time.Millisecond)}
		if err := compare(driver.TrimmedCell(128, writers), load, "buffer", "disk", "pmem"); err != nil {
			return err
		}
	}
	sustained := fmt.Sprint("log=sustained/size=", sustainedSize)
	if err := compare(sustained, nil, "buffer", "disk-sequential"); err != nil {
		return err
	}
	r.Report("128 B, 1 writer: rate against the disk alone", r.Ratio(driver.TrimmedCell(128, 1), "buffer", "disk", driver.Rate))
	r.Report("128 B, 96 writers: rate against the disk alone", r.Ratio(driver.TrimmedCell(128, 96), "buffer", "disk", driver.Rate))
	r.Report("8 KiB, sustained: against the disk's sequential writes", r.Ratio(sustained, "buffer", "disk-sequential", meter.Megabytes))
	return nil
}

type bufferWorker struct{ meter *driver.Meter }

func (w *bufferWorker) Handle(request bufferRequest) (sample harness.Sample, err error) {
	if w.meter == nil {
		store, err := request.open()
		if err != nil {
			return nil, err
		}
		w.meter = &driver.Meter{Store: store, Setup: request.Setup}
	}
	if request.Load != nil {
		sample, err = w.meter.Round(*request.Load)
	} else {
		sample, err = w.sustain(request)
	}
	return sample, errors.Join(err, driver.Quiesce(request.Setup))
}

// sustain counts only what has reached the disk: a trim waits for the records that it drops.
func (w *bufferWorker) sustain(request bufferRequest) (harness.Sample, error) {
	size, store, bytes := sustainedSize, w.meter.Store, request.Setup.TrimBytes()
	if request.Sequential {
		size = min(sequentialWrite, bytes)
	}
	record := make([]byte, size)
	_, _ = rand.Read(record) // cannot fail
	trimmer, trims := store.(driver.Trimmer)
	var trimming chan error
	start := time.Now()
	for range sustainedTrims {
		err := store.Append(record, bytes/size)
		if trimming != nil {
			err = errors.Join(err, <-trimming)
		}
		if err != nil {
			return nil, err
		}
		if trims {
			done := make(chan error, 1)
			go func() { done <- trimmer.Trim() }()
			trimming = done
		}
	}
	if trims {
		if err := errors.Join(<-trimming, trimmer.Trim()); err != nil {
			return nil, err
		}
	}
	return harness.Sample{meter.Megabytes: float64(sustainedTrims*bytes) / 1e6 / time.Since(start).Seconds()}, nil
}

func (w *bufferWorker) Close() error {
	if w.meter == nil {
		return nil
	}
	return w.meter.Store.Close()
}

func (request bufferRequest) open() (driver.Store, error) {
	if err := os.Mkdir(request.Setup.Dir, 0o700); err != nil {
		return nil, err
	}
	if request.Sequential {
		return openSequentialLimit(request.Setup)
	}
	if request.Ring == "" {
		return driver.OpenPmemkit(request.Setup)
	}
	log, err := wal.Open(request.Setup.Dir, &wal.Options{BufferPath: request.Ring, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	store := driver.Pmemkit{Log: log}
	if stats := log.Stats(); stats.Medium == pmem.MediumFile || stats.Method == walfile.PmemDrain {
		err = fmt.Errorf("want a ring on pmem and synced segments, not %v and %v", stats.Medium, stats.Method)
	} else {
		err = store.Warm(request.Setup)
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return store, nil
}

// sequentialLimit makes large direct writes from huge pages, the fastest way that we know.
type sequentialLimit struct{ driver.DirectLimit }

func openSequentialLimit(s driver.Setup) (driver.Store, error) {
	ring, err := driver.CreateFileRing(s, unix.O_DIRECT|unix.O_DSYNC)
	if err != nil {
		return nil, err
	}
	aligned, err := unix.Mmap(-1, 0, sequentialWrite, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, errors.Join(err, ring.Close())
	}
	_ = unix.Madvise(aligned, unix.MADV_HUGEPAGE) // only a hint
	_, _ = rand.Read(aligned)                     // cannot fail
	return sequentialLimit{driver.DirectLimit{FileRing: ring, Aligned: aligned}}, nil
}

func (s sequentialLimit) Append(record []byte, count int) (err error) {
	for ; count > 0 && err == nil; count-- {
		err = s.Write(s.Aligned[:len(record)])
	}
	return err
}
