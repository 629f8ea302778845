//go:build linux

// Package appends is the disk and pmem suites, which measure the same durable appends on two media.
package appends

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const (
	maxAppendSize = 64 << 10
	maxWriters    = 128
)

var (
	// mainSizes are the record sizes of the summary.
	mainSizes = [3]int{128, 1024, 8192}

	appendSizes   = numbersFlag("sizes", "record `sizes` in bytes for the append suites (default 128,1024,8192)", maxAppendSize)
	appendWriters = numbersFlag("writers", "`numbers` of writers for the append suites (default 1,16,32,64,96)", maxWriters)
	appendGrowing = []bool{false, true}
	appendProfile = flag.String("cpuprofile", "", "`directory` for CPU profiles of pmemkit's workers in the append suites")
)

func init() {
	flag.Func("log", "only this `kind` of log in the append suites: trimmed or growing", func(kind string) error {
		if kind != driver.LogKind(false) && kind != driver.LogKind(true) {
			return fmt.Errorf("want %s or %s", driver.LogKind(false), driver.LogKind(true))
		}
		appendGrowing = []bool{kind == driver.LogKind(true)}
		return nil
	})
}

func numbersFlag(name, usage string, limit int) *[]int {
	var numbers []int
	flag.Func(name, usage, func(list string) error {
		for field := range strings.SplitSeq(list, ",") {
			n, err := strconv.Atoi(field)
			if err != nil || n < 1 || n > limit {
				return fmt.Errorf("%q is not a number from 1 to %d", field, limit)
			}
			numbers = append(numbers, n)
		}
		slices.Sort(numbers)
		numbers = slices.Compact(numbers)
		return nil
	})
	return &numbers
}

type appendContender struct {
	name string
	open func(driver.Setup) (driver.Store, error)
	// ours is pmemkit, and goPeer another log written in Go.
	ours, goPeer bool
	libpmem      bool
	// fresh is opened anew for each round, and neverGrows is left out of the growing cells.
	fresh, neverGrows             bool
	oneWriter, pmemOnly, diskOnly bool
}

var appendContenders = []appendContender{
	{name: "pmemkit", open: driver.OpenPmemkit, ours: true},
	{name: "pmemkit-libpmem", open: driver.OpenPmemkit, ours: true, libpmem: true},
	{name: "libpmemlog", open: openPmemlogStore, neverGrows: true, pmemOnly: true},
	{name: "pebble-warm", open: driver.OpenWarmPebble, goPeer: true, neverGrows: true},
	{name: "pebble-fresh", open: driver.OpenPebble, goPeer: true, fresh: true},
	{name: "etcd", open: openEtcdStore, goPeer: true},
	{name: "raft-wal", open: openRaftWALStore, goPeer: true},
	{name: "tidwall", open: openTidwallStore, goPeer: true},
	{name: "fdatasync", open: openFdatasyncStore, neverGrows: true},
	{name: "limit-copy", open: openCopyLimit, neverGrows: true, oneWriter: true, pmemOnly: true},
	{name: "limit-direct", open: openDirectLimit, neverGrows: true, oneWriter: true, diskOnly: true},
}

// trimmedTwin is our trimmed log, when it runs in a growing cell for comparison.
const trimmedTwin = "pmemkit-trimmed"

func appendContenderNamed(name string) appendContender {
	return appendContenders[slices.IndexFunc(appendContenders, func(c appendContender) bool { return c.name == name })]
}

// appendSuite measures durable appends on one medium.
type appendSuite struct {
	*harness.Run
	pmem bool
	// needs reports whether the summary needs a contender's figure in a cell.
	needs func(driver.Cell, appendContender) bool
	// roundTime is the usual length of a round.
	roundTime func(driver.Cell) time.Duration

	dir     string
	workers map[string]*harness.Worker[appendRequest]
}

func (s *appendSuite) axes() (sizes, writers []int) {
	sizes, writers = mainSizes[:], []int{1, 16, 32, 64, 96}
	if s.Quick {
		sizes, writers = []int{128, 8192}, []int{1, 32}
	}
	if len(*appendSizes) > 0 {
		sizes = *appendSizes
	}
	if len(*appendWriters) > 0 {
		writers = *appendWriters
	}
	return sizes, writers
}

func (s *appendSuite) measure(parent string) (err error) {
	if s.dir, err = s.TempDir(parent); err != nil {
		return err
	}
	if *appendProfile != "" {
		if err := os.MkdirAll(*appendProfile, 0o755); err != nil {
			return err
		}
	}
	s.workers = map[string]*harness.Worker[appendRequest]{}
	sizes, writerCounts := s.axes()
	// Cells take turns too, since some ratios compare one with another.
	for _, growing := range appendGrowing {
		for round := range s.Rounds {
			for _, size := range sizes {
				for _, writers := range writerCounts {
					cell := driver.Cell{Growing: growing, Size: size, Writers: writers}
					if err := s.CompareOnce(round, cell.String(), s.contenders(cell)...); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

func (s *appendSuite) contenders(cell driver.Cell) []harness.Contender {
	load := driver.Load{Size: cell.Size, Writers: cell.Writers, Time: s.Duration(s.roundTime(cell))}
	var list []harness.Contender
	add := func(name string, c appendContender, growing bool) {
		list = append(list, harness.Contender{Name: name, Round: func() (harness.Sample, error) { return s.round(c, growing, load) }})
	}
	for _, c := range appendContenders {
		unfit := c.pmemOnly && !s.pmem || c.diskOnly && s.pmem || c.oneWriter && cell.Writers > 1 || c.neverGrows && cell.Growing
		if unfit || s.MainOnly && !s.needs(cell, c) {
			continue
		}
		add(c.name, c, cell.Growing)
		if cell.Growing && s.needs(cell, c) {
			add(trimmedTwin, c, false)
		}
	}
	return list
}

func (s *appendSuite) round(c appendContender, growing bool, load driver.Load) (harness.Sample, error) {
	key := c.name + "-" + driver.LogKind(growing)
	if s.workers[key] == nil {
		worker, err := appendWorkers.Start(s.Run, harness.Process{Libpmem: c.libpmem, ForcePmem: s.pmem})
		if err != nil {
			return nil, err
		}
		s.workers[key] = worker
	}
	request := appendRequest{Contender: c.name, Setup: driver.Setup{Dir: filepath.Join(s.dir, key), Pmem: s.pmem, Growing: growing, Quick: s.Quick}, Load: load}
	if c.ours && *appendProfile != "" {
		request.Profile = filepath.Join(*appendProfile, s.Name()+"-"+key+".prof")
	}
	return s.workers[key].Call(request)
}

// overFastestPeer is our rate over that of the fastest Go peer, or NaN unless they all ran.
func (s *appendSuite) overFastestPeer(cell string) float64 {
	lowest := math.Inf(1)
	for _, c := range appendContenders {
		if c.goPeer {
			lowest = min(lowest, s.Ratio(cell, "pmemkit", c.name, driver.Rate))
		}
	}
	return lowest
}
