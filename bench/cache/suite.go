//go:build linux

// Package cache measures what a log costs the page cache and its neighbors.
package cache

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// Suite is the cache suite.
var Suite = harness.Suite{
	Name: "cache",
	Doc: fmt.Sprintf("The default against KeepCache: for a neighbor that reads its own file at random and shares %s "+
		"of memory with a %s log, for followers, and for a second replay.", humanize.IBytes(cacheMemoryLimit), humanize.IBytes(cacheLogBytes)),
	Run: runCache,
}

const (
	// The contenders: a log that drops what it has passed from the page cache, and one that does not.
	droppingCache = "default"
	keepingCache  = "keep-cache"

	cacheMemoryLimit = 192 << 20
	cacheLogBytes    = 256 << 20
	// followedHistory takes a log past its small first segments before followers are timed.
	followedHistory = 64 << 20
	followedBytes   = 16 << 20
	followerLag     = 48 << 20
)

// neighborSets are working sets: one that the kernel's LRU has room to protect, and one near the limit.
var neighborSets = []int64{cacheMemoryLimit / 3, cacheMemoryLimit * 3 / 4}

func runCache(r *harness.Run) error {
	if r.MainOnly || !r.Selected(droppingCache) && !r.Selected(keepingCache) {
		return nil
	}
	if err := fixture.RequireRoom(r.Disk, 4*fixture.LogBytes(r, cacheLogBytes)); err != nil {
		return err
	}
	// Cleanups run backwards, so the cgroup outlasts its workers and its files' pages.
	group, groupErr := newMemoryCgroup(r, cacheMemoryLimit)
	if groupErr != nil {
		if !forbidsCgroups(groupErr) && (os.Getenv("CI") != "" || *cgroupParent != "") {
			return fmt.Errorf("making a cgroup: %w", groupErr)
		}
		fmt.Fprintf(os.Stderr, "bench: cache skips the neighbor, for want of a cgroup with a memory limit (%v); -cgroup chooses another place\n", groupErr)
	}
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	stored := fixture.KibibyteLog(filepath.Join(dir, "stored"), fixture.LogBytes(r, cacheLogBytes))
	log, err := fixture.OpenFilled(stored, wal.Options{})
	if err != nil {
		return err
	}
	if err := log.Close(); err != nil {
		return err
	}
	request := cacheRequest{Log: stored, Scratch: filepath.Join(dir, "scratch"), Quick: r.Quick}
	if groupErr == nil {
		if err := compareNeighbors(r, group, request); err != nil {
			return err
		}
	}
	return compareRereading(r, request)
}

// compareKeeping fills a cell with the default and KeepCache.
func compareKeeping(r *harness.Run, cell string, request cacheRequest, round func(cacheRequest) (harness.Sample, error)) error {
	keeping := request
	keeping.KeepCache = true
	return r.Compare(cell,
		harness.Contender{Name: droppingCache, Round: func() (harness.Sample, error) { return round(request) }},
		harness.Contender{Name: keepingCache, Round: func() (harness.Sample, error) { return round(keeping) }})
}

// compareRereading measures what dropping costs those who read the log again, with memory to spare.
func compareRereading(r *harness.Run, request cacheRequest) error {
	worker, err := cacheWorkers.Start(r, harness.Process{})
	if err != nil {
		return err
	}
	round := func(request cacheRequest) (harness.Sample, error) {
		sample, err := worker.Call(request)
		return sample, errors.Join(err, request.reset())
	}
	if err := request.reset(); err != nil {
		return err
	}
	request.Op = replayTwice
	if err := compareKeeping(r, "op=second-replay", request, round); err != nil {
		return err
	}
	records := func(bytes int64) uint64 { return uint64(fixture.LogBytes(r, bytes)) / uint64(request.Log.Size) }
	request.Op = followLog
	for _, request.Method = range fixture.CacheMethods {
		for _, cell := range []struct {
			followers int
			lag       int64
		}{{0, 0}, {1, 0}, {4, 0}, {1, followerLag}, {4, followerLag}} {
			request.Follow = followLoad{cell.followers, records(followedHistory), records(cell.lag), records(followedBytes)}
			name := fmt.Sprintf("op=follow/method=%v/lag=%dMiB/followers=%d", request.Method, cell.lag>>20, cell.followers)
			if err := compareKeeping(r, name, request, round); err != nil {
				return err
			}
		}
	}
	return nil
}

// neighborhood is two processes under one memory limit.
type neighborhood struct {
	neighbor *harness.Worker[neighborRequest]
	log      *harness.Worker[cacheRequest]
	set      workingSet
}

func compareNeighbors(r *harness.Run, group memoryCgroup, request cacheRequest) (err error) {
	var n neighborhood
	if n.set.Dir, err = r.TempDir(r.Disk); err != nil {
		return err
	}
	if n.neighbor, err = neighborWorkers.Start(r, harness.Process{}); err != nil {
		return err
	}
	if n.log, err = cacheWorkers.Start(r, harness.Process{}); err != nil {
		return err
	}
	_, err = n.neighbor.Call(neighborRequest{Join: group})
	if _, logErr := n.log.Call(cacheRequest{Join: group}); err != nil || logErr != nil {
		return errors.Join(err, logErr)
	}
	for _, bytes := range neighborSets {
		n.set.Bytes = fixture.LogBytes(r, bytes)
		if err := errors.Join(n.set.create(), request.reset()); err != nil {
			return err
		}
		prefix := fmt.Sprintf("neighbor=%dMiB/op=", bytes>>20)
		alone := func() (harness.Sample, error) {
			return n.beside(func() (harness.Sample, error) {
				time.Sleep(r.Duration(100 * time.Millisecond))
				return nil, nil
			})
		}
		if err := r.Compare(prefix+"none", harness.Contender{Name: droppingCache, Round: alone}); err != nil {
			return err
		}
		for _, work := range []struct {
			op     cacheOp
			method walfile.Method
		}{{appendLog, walfile.Auto}, {appendLog, walfile.Fdatasync}, {op: replayLog}, {op: backUpLog}} {
			request.Op, request.Method = work.op, work.method
			cell := prefix + string(work.op)
			if work.op == appendLog {
				cell += fmt.Sprint("/method=", work.method)
			}
			if err := compareKeeping(r, cell, request, n.round); err != nil {
				return err
			}
		}
	}
	return errors.Join(n.neighbor.Stop(), n.log.Stop())
}

func (n *neighborhood) round(request cacheRequest) (harness.Sample, error) {
	sample, err := n.beside(func() (harness.Sample, error) { return n.log.Call(request) })
	if err != nil {
		return nil, err
	}
	logCached, err := meter.CachedBytes(request.dirs()...)
	setCached, setErr := meter.CachedBytes(n.set.Dir)
	if err := errors.Join(err, setErr); err != nil {
		return nil, err
	}
	if logCached+setCached > cacheMemoryLimit {
		return nil, fmt.Errorf("%s are cached, so the memory limit is not in force", humanize.IBytes(uint64(logCached+setCached)))
	}
	sample[meter.CacheLeft] = meter.Mebibytes(logCached)
	if request.Op != replayLog {
		err = fixture.Check(request.written())
	}
	return sample, errors.Join(err, request.reset())
}

// beside has the neighbor read for as long as work takes, and merges their samples.
func (n *neighborhood) beside(work func() (harness.Sample, error)) (harness.Sample, error) {
	if _, err := n.neighbor.Call(neighborRequest{Start: &n.set}); err != nil {
		return nil, err
	}
	worked, workErr := work()
	sample, err := n.neighbor.Call(neighborRequest{})
	if err := errors.Join(workErr, err); err != nil {
		return nil, err
	}
	maps.Copy(sample, worked)
	return sample, nil
}
