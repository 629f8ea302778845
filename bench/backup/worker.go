//go:build linux

package backup

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

var backupWorkers = harness.RegisterWorker("backup", func() harness.Handler[backupRequest] { return backupWorker{} })

// backupRequest asks for one copy of Log, which is built if it is not there yet.
type backupRequest struct {
	Log         fixture.Log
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
	return sample, errors.Join(err, fixture.Discard(request.Copies, request.Quick))
}

func (q backupRequest) openSource() (*wal.Log, error) {
	if q.AppendWith != nil {
		return fixture.OpenFilled(q.Log, wal.Options{Method: *q.AppendWith})
	}
	if _, err := os.Stat(q.Log.Dir); err != nil {
		log, err := fixture.OpenFilled(q.Log, wal.Options{SegmentSize: q.SegmentSize})
		if err != nil {
			return nil, err
		}
		if err := errors.Join(log.Close(), driver.Quiesce(driver.Setup{Dir: q.Log.Dir, Quick: q.Quick})); err != nil {
			return nil, err
		}
	}
	return fixture.Open(q.Log, wal.Options{ReadOnly: true})
}

func (q backupRequest) measure(log *wal.Log) (harness.Sample, error) {
	err := os.Mkdir(q.Copies, 0o700)
	switch {
	case err != nil || q.AppendWith != nil:
	case q.Cached:
		err = fixture.Cache(q.Log.Dir)
	default:
		err = fixture.Evict(q.Log.Dir)
	}
	if err != nil {
		return nil, err
	}
	copied := q.Log
	copied.Dir = filepath.Join(q.Copies, "copy")
	readSince, err := meter.DeviceReads()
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
	cached, err := meter.CachedBytes(q.Log.Dir, copied.Dir)
	if err == nil && q.Way != deviceLimit {
		err = fixture.Check(copied)
	}
	return harness.Sample{
		milliseconds:     1e3 * elapsed.Seconds(),
		"cpu-ms":         1e3 * cpu.Seconds(),
		meter.Megabytes:  q.Log.Rate(elapsed),
		meter.DeviceRead: meter.Mebibytes(read),
		meter.CacheLeft:  meter.Mebibytes(cached),
	}, errors.Join(readErr, err)
}
