//go:build linux

// Package volume measures appends on the modelled cloud volume.
package volume

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/cloud"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

// Suite is the volume suite.
var Suite = harness.Suite{
	Name: "volume",
	Doc:  "Durable appends on a model of a cloud volume: 0.6 ms a round trip, 3,000 requests and 125 MiB a second.",
	Run:  runVolume,
}

// row is one load. Its first side is the one that the others are compared with.
type row struct {
	name  string
	load  driver.Load
	sides []side
}

func rows(setup driver.Setup) []row {
	const long, short = 700 * time.Millisecond, 400 * time.Millisecond
	load := func(writers, size int, length time.Duration) driver.Load {
		return driver.Load{Writers: writers, Size: size, Time: length}
	}
	growing := []side{{name: "pebble", peer: driver.OpenPebble}, {name: "pmemkit"}}
	trimmed := []side{
		{name: "pebble", peer: driver.OpenWarmPebble, trimmed: true},
		{name: "pmemkit", trimmed: true},
	}
	capped := side{
		name:    "capped",
		options: wal.Options{MaxSize: int64(setup.WorkingSet()) * 2 / 3, DropOldest: true},
		backlog: 2 * setup.WorkingSet(),
	}
	backlog := setup.WorkingSet() / 2
	list := []row{
		{"grow-1x1k", load(1, 1<<10, long), growing},
		{"grow-32x1k", load(32, 1<<10, long), growing},
		{"grow-96x8k", load(96, 8<<10, long), growing},
		{"grow-8x64k", load(8, 64<<10, long), growing},
		{"trim-32x1k", load(32, 1<<10, short), trimmed},
		{"trim-96x8k", load(96, 8<<10, short), append(trimmed, capped)},
		{"random-32x1k", driver.Load{Writers: 32, Size: 1 << 10, Time: short, Pause: 4 * time.Millisecond}, growing},
		{"beside-32x1k", load(32, 1<<10, short), []side{
			{name: "alone", backlog: backlog},
			{name: "follower", backlog: backlog, reader: follow},
			{name: "backup", backlog: backlog, reader: backUp},
		}},
	}
	if *fixture.LinesPath != "" {
		list = append(list, row{"grow-96xline", load(96, fixture.WholeLines, long), growing})
	}
	return list
}

func runVolume(r *harness.Run) error {
	var volume *cloud.Volume
	for _, row := range rows(driver.Setup{Quick: r.Quick}) {
		if !r.SelectedWith(row.name+"-"+row.sides[0].name, row.contenderNames()...) {
			continue
		}
		records, err := cutRecords(row.load.Size)
		if err != nil {
			return err
		}
		if volume == nil {
			volume, err = cloud.Mount(r)
			if err != nil {
				return err
			}
		}
		if err := row.compare(r, volume, records); err != nil {
			return err
		}
	}
	return nil
}

func (w row) contenderNames() (names []string) {
	for _, s := range w.sides {
		names = append(names, w.name+"-"+s.name)
	}
	return names
}

func (w row) compare(r *harness.Run, volume *cloud.Volume, records [][]byte) (err error) {
	w.load.Time = r.Duration(w.load.Time)
	names := w.contenderNames()
	var contenders []harness.Contender
	for i, s := range w.sides {
		c := &contender{side: s, run: r, volume: volume, records: records}
		c.setup = driver.Setup{Dir: filepath.Join(volume.Dir, names[i]), Growing: !s.trimmed, Quick: r.Quick}
		defer func() { err = errors.Join(err, c.discard()) }()
		round := func() (harness.Sample, error) { return c.round(w.load) }
		contenders = append(contenders, harness.Contender{Name: names[i], Round: round})
	}
	cell := "row=" + w.name
	if err := r.Compare(cell, contenders...); err != nil {
		return err
	}
	for _, name := range names[1:] {
		r.Report(name+": rate against "+w.sides[0].name, r.Ratio(cell, name, names[0], driver.Rate))
		r.Report(name+": p99 against "+w.sides[0].name, r.Ratio(cell, name, names[0], driver.P99))
		r.Report(name+": bytes written for each appended", r.Median(cell, name, writtenPerByte))
		r.Report(name+": requests for each commit", r.Median(cell, name, requestsPerCommit))
	}
	return nil
}

func cutRecords(size int) ([][]byte, error) {
	if *fixture.LinesPath == "" {
		return fixture.Cut(fixture.Noise(16<<20), size), nil
	}
	return fixture.CutFile(*fixture.LinesPath, size)
}
