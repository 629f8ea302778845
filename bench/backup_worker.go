package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/harness"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

var backupWorkers = harness.RegisterWorker("backup", func() harness.Handler[backupRequest] { return backupWorker{} })

// backupRequest asks for one copy of Log, which is built if it is not there yet.
type backupRequest struct {
	Log         storedLog
	SegmentSize int64
	// The copy starts with none of Log in the page cache, or if Cached with all of it. With
	// AppendWith it follows the appends to a new Log, and finds the cache as they leave it.
	Cached     bool
	AppendWith *walfile.Method

	// Copies is the directory that the copy goes in. It lasts for one round.
	Copies             string
	Way                copyWay
	Workers, BlockSize int
	Quick              bool
}

type backupWorker struct{}

func (backupWorker) Close() error { return nil }

func (backupWorker) Handle(request backupRequest) (harness.Sample, error) {
	log, err := request.openSource()
	if err != nil {
		return nil, err
	}
	sample, err := request.measure(log)
	err = errors.Join(err, log.Close())
	if request.AppendWith != nil {
		err = errors.Join(err, os.RemoveAll(request.Log.Dir))
	}
	return sample, errors.Join(err, discardDir(request.Copies, request.Quick))
}

// discardDir removes dir and waits for the file system, so that the next round does not pay for it.
func discardDir(dir string, quick bool) error {
	return errors.Join(os.RemoveAll(dir), quiesce(storeSetup{Dir: filepath.Dir(dir), Quick: quick}))
}

func (q backupRequest) openSource() (*wal.Log, error) {
	if q.AppendWith != nil {
		return openFilledLog(q.Log, wal.Options{Method: *q.AppendWith})
	}
	if _, err := os.Stat(q.Log.Dir); err != nil {
		log, err := openFilledLog(q.Log, wal.Options{SegmentSize: q.SegmentSize})
		if err != nil {
			return nil, err
		}
		if err := errors.Join(log.Close(), quiesce(storeSetup{Dir: q.Log.Dir, Quick: q.Quick})); err != nil {
			return nil, err
		}
	}
	return openStoredLog(q.Log, wal.Options{ReadOnly: true})
}

// openFilledLog appends in small batches: one that does not fit its segment leaves the rest of it
// unused, and a plain copy would have to move that too.
func openFilledLog(s storedLog, options wal.Options) (*wal.Log, error) {
	log, err := openStoredLog(s, options)
	if err != nil {
		return nil, err
	}
	err = s.fill(1, func(_ uint64, records [][]byte) error {
		for batch := range slices.Chunk(records, 256) {
			if _, err := log.Append(batch...); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

func (q backupRequest) measure(log *wal.Log) (harness.Sample, error) {
	err := os.Mkdir(q.Copies, 0o700)
	switch {
	case err != nil || q.AppendWith != nil:
	case q.Cached:
		err = cacheLogFiles(q.Log.Dir)
	default:
		err = evictLogFiles(q.Log.Dir)
	}
	if err != nil {
		return nil, err
	}
	copied := q.Log
	copied.Dir = filepath.Join(q.Copies, "copy")
	readSince, err := meterDeviceReads()
	if err != nil {
		return nil, err
	}
	cpu, start := harness.CPUTime(), time.Now()
	if err := q.copyTo(copied.Dir, log); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	cpu = harness.CPUTime() - cpu
	read, readErr := readSince()
	cached, err := cachedBytes(q.Log.Dir, copied.Dir)
	if err == nil && q.Way != deviceLimit {
		err = checkStoredLog(copied)
	}
	return harness.Sample{
		milliseconds: 1e3 * elapsed.Seconds(),
		"cpu-ms":     1e3 * cpu.Seconds(),
		megabytes:    q.Log.rate(elapsed),
		deviceRead:   mebibytes(read),
		cacheLeft:    mebibytes(cached),
	}, errors.Join(readErr, err)
}

// checkStoredLog opens a log, and checks its bounds and a few records, the first and last among them.
func checkStoredLog(s storedLog) (err error) {
	log, err := openStoredLog(s, wal.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	if first, next := log.Bounds(); first != 1 || next != s.Records+1 {
		return fmt.Errorf("%s has bounds %d and %d, not 1 and %d", s.Dir, first, next, s.Records+1)
	}
	const steps = 16
	for step := range uint64(steps + 1) {
		if err := s.readAndCheck(log.Read, 1+(s.Records-1)*step/steps); err != nil {
			return err
		}
	}
	return nil
}
