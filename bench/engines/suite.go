//go:build linux

// Package engines measures Pebble and SQLite with and without their adapters.
package engines

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const rate = "ops/s"

// Suite is the engines suite.
var Suite = harness.Suite{
	Name: "engines",
	Doc:  "Synced writes of one row in Pebble and SQLite, stock and with the WAL on forced pmem.",
	Run:  run,
}

// layout says where an engine's files are. The adapter takes tmpfs for pmem.
type layout struct {
	name                             string
	adapter, dataOnTmpfs, walOnTmpfs bool
}

type engine struct {
	name    string
	open    func(request) (database, error)
	layouts []layout
	// ratios are pairs of layouts.
	ratios [][2]string
}

var (
	stockDisk   = layout{name: "stock-disk"}
	adapterDisk = layout{name: "adapter-disk", adapter: true}
	// split keeps the data on the disk, as someone with little pmem would.
	split = layout{name: "adapter-split", adapter: true, walOnTmpfs: true}

	engines = []engine{{
		name:    "pebble",
		open:    openPebble,
		layouts: []layout{split, {name: "stock-split", walOnTmpfs: true}, stockDisk, adapterDisk},
		ratios:  [][2]string{{"adapter-split", "stock-split"}, {"adapter-split", "stock-disk"}, {"adapter-disk", "stock-disk"}},
	}, {
		name: "sqlite",
		open: openSQLite,
		// Stock SQLite's WAL lies beside its database, so the fair comparison has both on tmpfs.
		layouts: []layout{
			{name: "adapter-tmpfs", adapter: true, dataOnTmpfs: true, walOnTmpfs: true},
			{name: "stock-tmpfs", dataOnTmpfs: true, walOnTmpfs: true},
			split, stockDisk, adapterDisk,
		},
		ratios: [][2]string{
			{"adapter-tmpfs", "stock-tmpfs"}, {"adapter-tmpfs", "stock-disk"},
			{"adapter-split", "stock-disk"}, {"adapter-disk", "stock-disk"},
		},
	}}

	workloads    = []workload{{Size: 128}, {Size: 1024}, {Size: 1024, Mixed: true}}
	clientCounts = []int{1, 8}
)

// workload is inserts, or else as many reads as updates.
type workload struct {
	Size  int
	Mixed bool
}

func (w workload) op() string {
	if w.Mixed {
		return "mixed"
	}
	return "insert"
}

func (e engine) contender(layout string) string { return e.name + "-" + layout }

func (e engine) cell(w workload, clients int) string {
	return fmt.Sprintf("engine=%s/op=%s/size=%d/clients=%d", e.name, w.op(), w.Size, clients)
}

func run(r *harness.Run) error {
	for _, e := range engines {
		for _, w := range workloads {
			if w.Mixed && r.MainOnly {
				continue
			}
			if err := e.compare(r, w); err != nil {
				return err
			}
			e.report(r, w)
		}
	}
	return nil
}

func (e engine) report(r *harness.Run, w workload) {
	for _, clients := range clientCounts {
		for _, pair := range e.ratios {
			r.Report(fmt.Sprintf("%s, %s, %s, %d at once: %s against %s", e.name, w.op(), driver.SizeLabel(w.Size), clients, pair[0], pair[1]),
				r.Ratio(e.cell(w, clients), e.contender(pair[0]), e.contender(pair[1]), rate))
		}
	}
}

// compare warms a database in each layout, has them take turns, and removes them.
func (e engine) compare(r *harness.Run, w workload) (err error) {
	var subjects []*subject
	for _, l := range e.layouts {
		if !r.Selected(e.contender(l.name)) || r.Context().Err() != nil {
			continue
		}
		s, err := e.start(r, l, w)
		if err != nil {
			return fmt.Errorf("warming up %s: %w", e.contender(l.name), err)
		}
		subjects = append(subjects, s)
	}
	for round := range r.Rounds {
		for _, clients := range clientCounts {
			var contenders []harness.Contender
			for _, s := range subjects {
				s.request.Clients = clients
				contenders = append(contenders, harness.Contender{Name: s.name, Round: s.round})
			}
			if err := r.CompareOnce(round, e.cell(w, clients), contenders...); err != nil {
				return err
			}
		}
	}
	for _, s := range subjects {
		err = errors.Join(err, s.worker.Stop(), os.RemoveAll(s.request.Dir), os.RemoveAll(s.request.WALDir))
	}
	return err
}

// subject is a database that is open in a worker.
type subject struct {
	name    string
	worker  *harness.Worker[request]
	request request
}

func (s *subject) round() (harness.Sample, error) { return s.worker.Call(s.request) }

func (e engine) start(r *harness.Run, l layout, w workload) (_ *subject, err error) {
	s := &subject{name: e.contender(l.name), request: request{
		Engine: e.name, Workload: w, Adapter: l.adapter, Pmem: l.adapter && l.walOnTmpfs,
		Clients: slices.Max(clientCounts), Time: r.Duration(300 * time.Millisecond), Quick: r.Quick,
	}}
	dataParent := r.Disk
	if l.dataOnTmpfs {
		dataParent = r.Tmpfs
	}
	if s.request.Dir, err = r.TempDir(dataParent); err != nil {
		return nil, err
	}
	if l.walOnTmpfs && !l.dataOnTmpfs {
		if s.request.WALDir, err = r.TempDir(r.Tmpfs); err != nil {
			return nil, err
		}
	}
	if s.worker, err = workers.Start(r, harness.Process{ForcePmem: s.request.Pmem}); err != nil {
		return nil, err
	}
	_, err = s.round()
	return s, err
}
