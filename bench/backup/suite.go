//go:build linux

// Package backup measures Backup beside a plain copy.
package backup

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
)

// Suite is the backup suite.
var Suite = harness.Suite{
	Name: "backup",
	Doc:  "Backup of a log of 1 KiB records beside a plain copy and fsync, and by workers, cache control and block size.",
	Run:  runBackup,
}

const (
	backupLargeLog = 1 << 30
	// The matrix makes 32 copies a round, so its log is smaller. Its segments are too, so that
	// eight workers have two each.
	backupMatrixLog     = 256 << 20
	backupMatrixSegment = 16 << 20
	// backupWarmMemory is more than a log and its copy take in the page cache.
	backupWarmMemory = 3 << 30

	milliseconds = "ms"
)

type backupSuite struct {
	*harness.Run
	dir    string
	worker *harness.Worker[backupRequest]
}

func runBackup(r *harness.Run) (err error) {
	s := backupSuite{Run: r}
	if err := fixture.RequireRoom(r.Disk, 4*fixture.LogBytes(r, backupLargeLog)); err != nil {
		return err
	}
	if s.dir, err = r.TempDir(r.Disk); err != nil {
		return err
	}
	if s.worker, err = backupWorkers.Start(r, harness.Process{}); err != nil {
		return err
	}
	if err := s.compareWithPlainCopy(); err != nil {
		return err
	}
	if err := s.measureCacheLeft(); err != nil || r.MainOnly {
		return err
	}
	return s.compareMatrix()
}

func (s backupSuite) request(name string, bytes int64) backupRequest {
	return backupRequest{
		Log:    fixture.KibibyteLog(filepath.Join(s.dir, name), fixture.LogBytes(s.Run, bytes)),
		Copies: filepath.Join(s.dir, "copies"), Quick: s.Quick,
	}
}

func (s backupSuite) contender(name string, request backupRequest) harness.Contender {
	return harness.Contender{Name: name, Round: func() (harness.Sample, error) { return s.worker.Call(request) }}
}

func (s backupSuite) compareWithPlainCopy() error {
	if !s.Selected("pmemkit") && !s.Selected(string(plainCopy)) {
		return nil
	}
	request := s.request("large", backupLargeLog)
	for _, source := range []string{"cold", "cached"} {
		if err := s.warmMemory(); err != nil {
			return err
		}
		request.Cached = source == "cached"
		plain, limit := request, request
		plain.Way, limit.Way = plainCopy, deviceLimit
		contenders := []harness.Contender{s.contender("pmemkit", request), s.contender(string(plainCopy), plain)}
		if request.Cached {
			contenders = append(contenders, s.contender(string(deviceLimit), limit))
		}
		cell := "source=" + source
		if err := s.Compare(cell, contenders...); err != nil {
			return err
		}
		s.Report("speed against a plain copy and fsync, "+source+" source", s.Ratio(cell, string(plainCopy), "pmemkit", milliseconds))
	}
	return fixture.Evict(request.Log.Dir)
}

func (s backupSuite) measureCacheLeft() error {
	for _, method := range fixture.CacheMethods {
		request := s.request("appended", backupLargeLog)
		request.AppendWith = &method
		cell := fmt.Sprint("source=appended/method=", method)
		if err := s.Compare(cell, s.contender("pmemkit", request)); err != nil {
			return err
		}
		s.Report(fmt.Sprintf("MiB of page cache left by appends under %v and their backup", method), s.Median(cell, "pmemkit", meter.CacheLeft))
	}
	return nil
}

func (s backupSuite) compareMatrix() error {
	if err := s.warmMemory(); err != nil {
		return err
	}
	request := s.request("small", backupMatrixLog)
	request.SegmentSize = fixture.LogBytes(s.Run, backupMatrixSegment)
	if s.Quick { // every segment costs a sync
		request.SegmentSize *= 8
	}
	// Cells take turns too, since they are compared with each other.
	for round := range s.Rounds {
		for _, request.BlockSize = range []int{8 << 10, 1 << 20} {
			for _, request.Workers = range []int{1, 2, 4, 8} {
				var contenders []harness.Contender
				for _, request.Way = range []copyWay{keepingCache, droppingCache, fadviseAlone, directWrites} {
					contenders = append(contenders, s.contender(string(request.Way), request))
				}
				cell := fmt.Sprintf("source=cold/log=%dMiB/block=%dKiB/workers=%d",
					fixture.LogBytes(s.Run, backupMatrixLog)>>20, request.BlockSize>>10, request.Workers)
				if err := s.CompareOnce(round, cell, contenders...); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// warmMemory touches memory and frees it. A virtual machine can be slow to hand out memory that
// it has never used, which would flatter whatever avoids the page cache.
func (s backupSuite) warmMemory() error {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return err
	}
	free := int64(system.Freeram) * int64(system.Unit)
	size := min(fixture.LogBytes(s.Run, backupWarmMemory), free/2)
	memory, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	if err != nil {
		return errors.Join(fmt.Errorf("cannot touch %s of memory", humanize.IBytes(uint64(size))), err)
	}
	return unix.Munmap(memory)
}
