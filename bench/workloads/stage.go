//go:build linux

package workloads

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// stage is a run of one of these suites.
type stage struct{ *harness.Run }

func suite(name, doc string, run func(*stage) error) harness.Suite {
	return harness.Suite{Name: name, Doc: "One writer on forced pmem (DRAM). " + doc, Run: func(r *harness.Run) error { return run(&stage{r}) }}
}

// compare runs a cell, and reports the other contenders beside the first.
func (s *stage) compare(cell, label string, contenders ...harness.Contender) error {
	if err := s.Compare(cell, contenders...); err != nil {
		return err
	}
	base := contenders[0].Name
	for _, c := range contenders[1:] {
		s.Report(fmt.Sprintf("%s: rate of %s against %s", label, c.Name, base), s.Ratio(cell, c.Name, base, driver.Rate))
		driver.ReportStalls(s.Run, label+", "+c.Name, cell, c.Name)
	}
	return nil
}

// side is a library with its log, in a process that starts with its first round.
type side struct {
	stage   *stage
	name    string
	log     setup
	process harness.Process
	worker  *harness.Worker[request]
}

func (s *stage) newSide(name string, log setup) *side {
	for _, bytes := range []*int64{&log.Checkpoint, &log.Tail, &log.Preallocate} {
		*bytes = fixture.LogBytes(s.Run, *bytes)
	}
	return &side{stage: s, name: name, log: log, process: harness.Process{ForcePmem: true}}
}

// newPmemlog is libpmemlog, with a pool as large as a checkpoint of log. It cannot keep a tail.
func (s *stage) newPmemlog(log setup) *side {
	return s.newSide(pmemlog, setup{Library: pmemlog, Checkpoint: log.Checkpoint})
}

func (d *side) doing(work load) harness.Contender { return d.as(d.name, work) }

// as is doing, for a side that competes with itself.
func (d *side) as(name string, work load) harness.Contender {
	work.Bytes = fixture.LogBytes(d.stage.Run, work.Bytes)
	if d.log.Library == pmemlog { // It does nothing periodically that a short round could miss.
		work.Time = cmp.Or(work.Time, d.stage.Duration(150*time.Millisecond))
	}
	return harness.Contender{Name: name, Round: func() (_ harness.Sample, err error) {
		if d.worker == nil {
			if d.log.Dir, err = d.stage.TempDir(d.stage.Tmpfs); err != nil {
				return nil, err
			}
			if d.worker, err = workers.Start(d.stage.Run, d.process); err != nil {
				return nil, err
			}
		}
		return d.worker.Call(request{d.log, work})
	}}
}

// stop frees the side's memory before the suite ends.
func (d *side) stop() error {
	if d.worker == nil {
		return nil
	}
	return errors.Join(d.worker.Stop(), os.RemoveAll(d.log.Dir))
}
