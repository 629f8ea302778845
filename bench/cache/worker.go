//go:build linux

package cache

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

var cacheWorkers = harness.RegisterWorker("cache", func() harness.Handler[cacheRequest] { return cacheWorker{} })

const logRate = "log-MB/s"

type cacheOp string

const (
	appendLog   cacheOp = "append"
	replayLog   cacheOp = "replay"
	backUpLog   cacheOp = "backup"
	replayTwice cacheOp = "replay-twice"
	followLog   cacheOp = "follow"
)

// cacheRequest asks the worker to Join a cgroup, or else for a round of Op.
type cacheRequest struct {
	Join memoryCgroup
	Op   cacheOp
	// Log exists, and is only read. A round that writes a log puts it in Scratch.
	Log       fixture.Log
	Scratch   string
	Method    walfile.Method
	KeepCache bool
	Follow    followLoad
	Quick     bool
}

func (q cacheRequest) written() fixture.Log {
	return fixture.Log{Dir: q.Scratch, Size: q.Log.Size, Records: q.Log.Records}
}

// dirs lists the logs that a round has used.
func (q cacheRequest) dirs() []string {
	switch q.Op {
	case appendLog, followLog:
		return []string{q.Scratch}
	case backUpLog:
		return []string{q.Log.Dir, q.Scratch}
	default:
		return []string{q.Log.Dir}
	}
}

// reset undoes a round. A page is charged to the cgroup that brings it in, so none may stay cached.
func (q cacheRequest) reset() error {
	return errors.Join(fixture.Evict(q.Log.Dir), fixture.Discard(q.Scratch, q.Quick))
}

func (q cacheRequest) options() wal.Options {
	return wal.Options{Method: q.Method, KeepCache: q.KeepCache}
}

type cacheWorker struct{}

func (cacheWorker) Close() error { return nil }

func (cacheWorker) Handle(q cacheRequest) (harness.Sample, error) {
	if q.Join != "" {
		return nil, q.Join.join()
	}
	// One round's heap must not take memory from the next.
	defer debug.FreeOSMemory()
	switch q.Op {
	case followLog:
		return q.follow()
	case replayTwice:
		return q.replayTwice()
	case appendLog:
		return q.timed(q.append)
	case backUpLog:
		return q.timed(q.backUp)
	default:
		return q.timed(q.replay)
	}
}

func (q cacheRequest) timed(work func() error) (harness.Sample, error) {
	start := time.Now()
	err := work()
	return harness.Sample{logRate: q.Log.Rate(time.Since(start))}, err
}

func (q cacheRequest) append() error {
	log, err := fixture.OpenFilled(q.written(), q.options())
	if err != nil {
		return err
	}
	return log.Close()
}

func (q cacheRequest) replay() error {
	closeLog, err := fixture.Replay(q.Log, (*wal.Log).Scan, !q.KeepCache)
	if err != nil {
		return err
	}
	return closeLog()
}

func (q cacheRequest) backUp() error {
	log, err := fixture.Open(q.Log, wal.Options{ReadOnly: true, KeepCache: q.KeepCache})
	if err != nil {
		return err
	}
	return errors.Join(log.Backup(context.Background(), q.Scratch, &wal.BackupOptions{KeepCache: q.KeepCache}), log.Close())
}

func (q cacheRequest) replayTwice() (harness.Sample, error) {
	first, err := q.timed(q.replay)
	if err != nil {
		return nil, err
	}
	readSince, err := meter.DeviceReads()
	if err != nil {
		return nil, err
	}
	second, err := q.timed(q.replay)
	read, readErr := readSince()
	cached, cachedErr := meter.CachedBytes(q.dirs()...)
	return harness.Sample{
		"first-MB/s": first[logRate], "second-MB/s": second[logRate], meter.DeviceRead: meter.Mebibytes(read), meter.CacheLeft: meter.Mebibytes(cached),
	}, errors.Join(err, readErr, cachedErr)
}
