//go:build linux

// Package workloads is the suites in which one writer uses forced pmem as a database or a queue would.
package workloads

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// The suites.
var (
	Checkpoints = suite("checkpoints", "Another goroutine truncates the log at each checkpoint.", compareCheckpoints)
	Growth      = suite("growth", "A new log is never truncated.", compareGrowth)
	Records     = suite("records", "Records come in batches, in mixed sizes and from many addresses.", compareRecords)
	Followers   = suite("followers", "Goroutines follow the log.", compareFollowers)
	Levels      = suite("levels", "Some of the CPU's instructions are masked for pmemkit, and none for libpmemlog.", compareLevels)
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

var (
	sizes = []int{128, 1024, 8192}
	// usualLog is for the cells that vary something else.
	usualLog = setup{Checkpoint: 60 * mib}
)

// usualLoad is a whole number of the log's checkpoints, so that each pass has as many.
func usualLoad(log setup, size int) load {
	return load{Size: size, Batch: 1, Bytes: max(256*mib/log.Checkpoint, 1) * log.Checkpoint, Timed: true}
}

var onlyPolled = flag.Bool("polled", false, "only the cell of the checkpoints suite in which the truncating goroutine polls")

// comparePolled is for a log whose truncations come late, and vary in size.
func comparePolled(s *stage) error {
	log := usualLog
	log.Poll = 5 * time.Millisecond
	ours, peer, work := s.newSide("pmemkit", log), s.newPmemlog(log), usualLoad(log, 8192)
	label := fmt.Sprintf("Stats polled every %v, %s", log.Poll, driver.SizeLabel(work.Size))
	if err := s.compare("polled/"+checkpointCell(log, work.Size), label, peer.doing(work), ours.doing(work)); err != nil {
		return err
	}
	return errors.Join(ours.stop(), peer.stop())
}

func compareCheckpoints(s *stage) error {
	if err := comparePolled(s); err != nil || *onlyPolled {
		return err
	}
	for _, log := range []setup{usualLog, {Checkpoint: 256 * mib}, {Checkpoint: 256 * mib, Tail: 100 * mib}, {Checkpoint: gib}} {
		ours, peer := s.newSide("pmemkit", log), s.newPmemlog(log)
		label := "every " + humanize.IBytes(uint64(log.Checkpoint))
		if log.Tail > 0 {
			label += ", keeping " + humanize.IBytes(uint64(log.Tail))
		}
		for _, size := range sizes {
			work := usualLoad(log, size)
			if err := s.compare(checkpointCell(log, size), label+", "+driver.SizeLabel(size), peer.doing(work), ours.doing(work)); err != nil {
				return err
			}
		}
		if err := errors.Join(ours.stop(), peer.stop()); err != nil {
			return err
		}
	}
	return drawHeadline(s.Run)
}

func checkpointCell(log setup, size int) string {
	return fmt.Sprintf("every=%dMiB/tail=%dMiB/size=%d", log.Checkpoint/mib, log.Tail/mib, size)
}

func compareGrowth(s *stage) error {
	ours, bare := s.newSide("pmemkit", setup{}), s.newSide(bareLoop, setup{Library: bareLoop})
	for _, size := range sizes {
		work := load{Size: size, Batch: 1, Bytes: 512 * mib, Timed: true}
		if err := s.compare(fmt.Sprint("log=growing/size=", size), "a growing log, "+driver.SizeLabel(size), bare.doing(work), ours.doing(work)); err != nil {
			return err
		}
	}
	work := load{Size: 1024, Batch: 1, Bytes: gib, Timed: true}
	// A quarter more covers the headers, the padding and the segment that is prepared ahead.
	return s.compare("log=preallocated/size=1024", "the first GiB with Preallocate, 1 KiB",
		s.newPmemlog(setup{Checkpoint: gib}).doing(work), s.newSide("pmemkit", setup{Preallocate: gib + gib/4}).doing(work))
}

func compareRecords(s *stage) error {
	ours := s.newSide("pmemkit", usualLog)
	for _, size := range sizes {
		single, batched := usualLoad(usualLog, size), usualLoad(usualLog, size)
		batched.Batch = 4
		if err := s.compare(fmt.Sprint("vary=batch/size=", size), driver.SizeLabel(size),
			ours.as("four-calls", single), ours.as("batch-of-four", batched)); err != nil {
			return err
		}
	}
	for _, size := range sizes[:2] {
		var contenders []harness.Contender
		for _, place := range []layout{midPage, pageEnd, pageStart, scattered} {
			work := usualLoad(usualLog, size)
			work.Layout, work.Timed = place, false
			contenders = append(contenders, ours.as(string(place), work))
		}
		if err := s.compare(fmt.Sprint("vary=address/size=", size), driver.SizeLabel(size), contenders...); err != nil {
			return err
		}
	}
	work := usualLoad(usualLog, 0)
	work.Layout = mixed
	return s.compare("vary=size", "mixed sizes", s.newPmemlog(usualLog).doing(work), ours.doing(work))
}

func compareFollowers(s *stage) error {
	ours := s.newSide("pmemkit", usualLog)
	var contenders []harness.Contender
	many := 1000
	if s.Quick {
		many = 10
	}
	for _, followers := range []int{0, 1, many} {
		work := load{Size: 128, Batch: 1, Bytes: gib, Time: s.Duration(200 * time.Millisecond), Followers: followers, Timed: true}
		contenders = append(contenders, ours.as(fmt.Sprint("followed-by-", followers), work))
	}
	return s.compare("size=128", "128 B", contenders...)
}

func compareLevels(s *stage) error {
	sides := []*side{s.newPmemlog(usualLog), s.newSide("pmemkit", usualLog)}
	for _, level := range maskedLevels() {
		masked := s.newSide("pmemkit-"+level.name, usualLog)
		masked.process.CPUOff = level.off
		sides = append(sides, masked)
	}
	for _, size := range sizes {
		work := usualLoad(usualLog, size)
		work.Timed = false
		var contenders []harness.Contender
		for _, side := range sides {
			contenders = append(contenders, side.doing(work))
		}
		if err := s.compare(fmt.Sprint("size=", size), driver.SizeLabel(size), contenders...); err != nil {
			return err
		}
	}
	return nil
}
