//go:build linux

// Package reading measures reads and replay.
package reading

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Suite is the reading suite.
var Suite = harness.Suite{
	Name: "reading",
	Doc:  "Open and replay, random reads, and reads of the latest records, on disk. Only pmemkit checksums what it reads.",
	Run:  runReading,
}

const (
	readingLargeLog = 256 << 20
	// readingSmallLog fits the two segments that tidwall/wal keeps on the heap by default.
	readingSmallLog = 32 << 20
	// Cold replay is bound by the disk, so one record size tells the story.
	readingColdSize = 1024
)

func runReading(r *harness.Run) error {
	if err := fixture.RequireRoom(r.Disk, 8*fixture.LogBytes(r, readingLargeLog)); err != nil {
		return err
	}
	for _, size := range []int{128, 1024, 8192} {
		for _, bytes := range []int64{readingLargeLog, readingSmallLog} {
			if err := compareReaders(r, size, bytes); err != nil {
				return err
			}
		}
		if err := compareRecent(r, size); err != nil {
			return err
		}
	}
	return nil
}

// readerSet is a worker for each library, all holding the same records.
type readerSet map[string]*harness.Worker[readerRequest]

func (s readerSet) contenders(request readerRequest, names ...string) (list []harness.Contender) {
	for _, name := range names {
		if worker := s[name]; worker != nil {
			list = append(list, harness.Contender{Name: name, Round: func() (harness.Sample, error) { return worker.Call(request) }})
		}
	}
	return list
}

// replayers returns a contender for each replay. Those of one library share its worker, and so its log.
func (s readerSet) replayers(cold bool) (list []harness.Contender) {
	for _, name := range slices.Sorted(maps.Keys(replays)) {
		library, _, _ := strings.Cut(name, "-")
		for _, c := range s.contenders(readerRequest{Replay: name, Cold: cold}, library) {
			c.Name = name
			list = append(list, c)
		}
	}
	return list
}

func compareReaders(r *harness.Run, size int, bytes int64) error {
	names := []string{"pmemkit", "tidwall", "raft-wal"}
	if bytes == readingLargeLog && !r.MainOnly {
		// Left out of the ratio. The first holds the whole log on the heap.
		names = append(names, "tidwall-all-cached", "pmemkit-uncached")
	}
	if bytes == readingSmallLog {
		names = append(names, "pmemkit-same-cache")
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !r.Selected(name) })
	parent, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	stored := fixture.LogBytes(r, bytes)
	set := readerSet{}
	for _, name := range names {
		if set[name], err = readerWorkers.Start(r, harness.Process{}); err != nil {
			return err
		}
		log := fixture.Log{Library: name, Dir: parent + "/" + name, Size: size, Records: uint64(stored) / uint64(size)}
		if _, err := set[name].Call(readerRequest{Build: &log}); err != nil {
			return fmt.Errorf("building the log of %s: %w", name, err)
		}
	}
	if bytes == readingLargeLog {
		if err := compareReplay(r, set, size); err != nil {
			return err
		}
	}

	cell := fmt.Sprintf("op=read/log=%dKiB/size=%d", stored>>10, size)
	if err := r.Compare(cell, set.contenders(readerRequest{ReadFor: r.Duration(100 * time.Millisecond)}, names...)...); err != nil {
		return err
	}
	r.Report(fmt.Sprintf("random Read against the fastest peer, %g MiB log, %d B", float64(stored)/(1<<20), size),
		math.Min(r.Ratio(cell, "pmemkit", "tidwall", "reads/s"), r.Ratio(cell, "pmemkit", "raft-wal", "reads/s")))
	r.Report(fmt.Sprintf("random Read against tidwall/wal, with as large a cache, %g MiB log, %d B", float64(stored)/(1<<20), size),
		r.Ratio(cell, "pmemkit-same-cache", "tidwall", "reads/s"))

	// These logs go now, so that they do not crowd the next ones out of the page cache.
	for _, worker := range set {
		err = errors.Join(err, worker.Stop())
	}
	return errors.Join(err, os.RemoveAll(parent))
}

func compareReplay(r *harness.Run, set readerSet, size int) error {
	caches := []string{"warm"}
	if size == readingColdSize {
		caches = append(caches, "cold")
	}
	for _, cache := range caches {
		cell := fmt.Sprintf("op=replay/cache=%s/size=%d", cache, size)
		if err := r.Compare(cell, set.replayers(cache == "cold")...); err != nil {
			return err
		}
		against := fmt.Sprintf(" against tidwall/wal's replay, %s, %d B", cache, size)
		r.Report("Open and Records"+against, r.Ratio(cell, "pmemkit-records", "tidwall", "MB/s"))
		r.Report("Open and Scan"+against, r.Ratio(cell, "pmemkit-scan", "tidwall", "MB/s"))
	}
	return nil
}
