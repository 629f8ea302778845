//go:build linux

// Package replay measures each way of reading consecutive records.
package replay

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"runtime"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

// Suite is the replay suite.
var Suite = harness.Suite{
	Name: "replay",
	Doc:  "Each way of reading consecutive records of 140 B on a disk, beside Log.Records.",
	Run:  runReplay,
}

const (
	recordSize = 140
	rate       = "records/s"
	baseline   = "records"
)

type suite struct {
	*harness.Run
	dir     string
	records uint64
	built   map[string]bool
}

// source is stored records, which are written when a contender first needs them.
type source struct {
	name  string
	build func(fixture.Log) error
}

// pass reads records in order, and yields the outcome of checking each.
type pass = iter.Seq[error]

// opener prepares a pass, off the clock.
type opener func(fixture.Log, wal.Options) (pass, io.Closer, error)

func runReplay(r *harness.Run) error {
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	s := &suite{Run: r, dir: dir, records: 1_000_000, built: map[string]bool{}}
	if r.Quick {
		s.records = 2000
	}
	for _, compare := range []func() error{s.compareReads, s.compareImports, s.measureIdle, s.compareCatchUps} {
		if err := compare(); err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) compareReads() error {
	var writable wal.Options
	readOnly := wal.Options{ReadOnly: true}
	contenders := []harness.Contender{
		s.reader(baseline, plainLog, writable, logRecords),
		s.reader("records-ro", plainLog, readOnly, logRecords),
		s.reader("read", plainLog, writable, logReads),
		s.reader("read-ro", plainLog, readOnly, logReads),
		s.reader("stream", oneStream, writable, streamRecords(1)),
		s.reader("stream-ro", oneStream, readOnly, streamRecords(1)),
		s.reader("alternating", manyStreams, writable, streamRecords(alternating)),
		s.reader("alternating-ro", manyStreams, readOnly, streamRecords(alternating)),
		s.reader("getlog", raftstoreLog, writable, getLogs),
		s.reader("getlog-ro", raftstoreLog, readOnly, getLogs),
		s.reader("entries", etcdraftLog, writable, getEntries),
		s.reader("entries-ro", etcdraftLog, readOnly, getEntries),
		s.reader("dump", plainLog, readOnly, s.dump()),
		s.reader("dump-stream", oneStream, readOnly, s.dump("--stream", streamName(0))),
	}
	return s.compare("op=read", "Log.Records", contenders...)
}

// compare reports each contender's rate against the first one's, which is called label.
func (s *suite) compare(cell, label string, contenders ...harness.Contender) error {
	for _, c := range contenders[1:] {
		s.SelectedWith(contenders[0].Name, c.Name)
	}
	if err := s.Compare(cell, contenders...); err != nil {
		return err
	}
	for _, c := range contenders[1:] {
		s.Report(c.Name+": rate against "+label, s.Ratio(cell, c.Name, contenders[0].Name, rate))
	}
	return nil
}

// prepare builds a source if need be, and brings it into the page cache.
func (s *suite) prepare(from source) (fixture.Log, error) {
	log := fixture.Log{Dir: filepath.Join(s.dir, from.name), Size: recordSize, Records: s.records}
	if !s.built[from.name] {
		if err := from.build(log); err != nil {
			return log, err
		}
		s.built[from.name] = true
	}
	runtime.GC()
	return log, fixture.Cache(log.Dir)
}

func (s *suite) reader(name string, from source, options wal.Options, open opener) harness.Contender {
	return harness.Contender{Name: name, Round: func() (harness.Sample, error) {
		log, err := s.prepare(from)
		if err != nil {
			return nil, err
		}
		records, closer, err := open(log, options)
		if err != nil {
			return nil, err
		}
		sample, err := s.timePass(records)
		return sample, errors.Join(err, closer.Close())
	}}
}

// timePass ends with the records, or with the round's time.
func (s *suite) timePass(records pass) (harness.Sample, error) {
	limit := s.Duration(250 * time.Millisecond)
	var count uint64
	start := time.Now()
	for err := range records {
		if err != nil {
			return nil, err
		}
		count++
		if count == s.records || count%1024 == 0 && time.Since(start) > limit {
			return rateSince(start, count), nil
		}
	}
	return nil, fmt.Errorf("read %d of %d records", count, s.records)
}

func rateSince(start time.Time, records uint64) harness.Sample {
	seconds := time.Since(start).Seconds()
	return harness.Sample{rate: float64(records) / seconds, "seconds": seconds}
}
