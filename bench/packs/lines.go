//go:build linux

package packs

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/prometheus/tsdb/wlog"
	"github.com/prometheus/prometheus/util/compression"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const (
	wlogSnappy = "wlog-snappy"
	wlogZstd   = "wlog-zstd"
	shrinking  = "text/stored"
)

var wlogCompressions = map[string]compression.Type{wlogSnappy: compression.Snappy, wlogZstd: compression.Zstd}

// text is lines that are to be a log's records.
type text struct {
	lines [][]byte
	size  int64
}

// repeated returns the lines in turn, until they come to about size bytes.
func (s *suite) repeated(size int64) (t text) {
	for size = fixture.LogBytes(s.Run, size); t.size < size; {
		line := s.lines[len(t.lines)%len(s.lines)]
		t.lines, t.size = append(t.lines, line), t.size+int64(len(line))
	}
	return t
}

func (t text) rate(elapsed time.Duration) float64 { return float64(t.size) / 1e6 / elapsed.Seconds() }

// storeLines measures how fast lines become durable, and in how much room.
func (s *suite) storeLines(w row) error {
	dir := filepath.Join(s.disk, w.name)
	ours, theirs := s.repeated(32<<20), s.repeated(8<<20)
	err := s.compare(w, megabytes, func(side string) (harness.Sample, error) {
		t, store := ours, s.appendAsync
		if wlogCompressions[side] != "" {
			t, store = theirs, logToWlog
		}
		elapsed, err := store(dir, side, t)
		if err != nil {
			return nil, err
		}
		stored, err := storedSize(dir)
		sample := harness.Sample{megabytes: t.rate(elapsed), shrinking: float64(t.size) / float64(stored)}
		return sample, errors.Join(err, fixture.Discard(dir, s.Quick))
	})
	for _, side := range w.sides {
		name := w.contender(side)
		s.Report(name+": the text's size over the stored size", s.Median(w.cell(), name, shrinking))
	}
	for _, pair := range [][2]string{{"s2", wlogSnappy}, {"zstd", wlogZstd}} {
		name := w.contender(pair[0])
		s.Report(name+": MB/s against "+pair[1], s.Ratio(w.cell(), name, w.contender(pair[1]), megabytes))
	}
	return err
}

// appendAsync makes a log, with a call for each line, and returns how long they took to be durable.
func (s *suite) appendAsync(dir, side string, t text) (_ time.Duration, err error) {
	log, err := fixture.Open(fixture.Log{Dir: dir}, sides[side])
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	start := time.Now()
	for _, line := range t.lines {
		if _, err := log.AppendAsync(line); err != nil {
			return 0, err
		}
	}
	err = log.WaitDurable(s.Context(), uint64(len(t.lines)))
	return time.Since(start), err
}

// logToWlog is appendAsync for Prometheus's log. That writes at each call, so it is given many lines at a time.
func logToWlog(dir, side string, t text) (_ time.Duration, err error) {
	log, err := wlog.New(slog.New(slog.DiscardHandler), nil, dir, wlogCompressions[side])
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	start := time.Now()
	for batch := range slices.Chunk(t.lines, 512) {
		if err := log.Log(batch...); err != nil {
			return 0, err
		}
	}
	err = log.Sync()
	return time.Since(start), err
}

// storedSize counts the sectors that are not all zeros, which leaves out the room that a log has prepared.
func storedSize(dir string) (size int, err error) {
	var zeros [512]byte
	err = fixture.EachFile(dir, func(f *os.File) error {
		data, err := io.ReadAll(f)
		for sector := range slices.Chunk(data, len(zeros)) {
			if !bytes.Equal(sector, zeros[:len(sector)]) {
				size += len(sector)
			}
		}
		return err
	})
	return size, err
}
