//go:build linux

package appends

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

var appendWorkers = harness.RegisterWorker("append", func() harness.Handler[appendRequest] { return new(appendWorker) })

// appendRequest asks for a round. Only Load differs between a worker's requests.
type appendRequest struct {
	Contender string
	Setup     driver.Setup
	Profile   string
	Load      driver.Load
}

// appendWorker keeps one contender open from round to round.
type appendWorker struct {
	meter   *driver.Meter
	profile *os.File
}

func (w *appendWorker) Handle(request appendRequest) (harness.Sample, error) {
	contender, setup := appendContenderNamed(request.Contender), request.Setup
	if w.meter == nil || contender.fresh || setup.Growing && w.meter.Written.Load() >= driver.GrowthLimit {
		if err := w.reopen(contender, setup); err != nil {
			return nil, err
		}
	}
	if request.Profile != "" && w.profile == nil {
		var err error
		if w.profile, err = os.Create(request.Profile); err != nil {
			return nil, err
		}
		if err := pprof.StartCPUProfile(w.profile); err != nil {
			return nil, err
		}
	}
	sample, err := w.meter.Round(request.Load)
	return sample, errors.Join(err, driver.Quiesce(setup))
}

func (w *appendWorker) reopen(contender appendContender, setup driver.Setup) error {
	if err := errors.Join(w.closeStore(), os.RemoveAll(setup.Dir), os.Mkdir(setup.Dir, 0o700)); err != nil {
		return err
	}
	store, err := contender.open(setup)
	if err != nil {
		return err
	}
	w.meter = &driver.Meter{Store: store, Setup: setup}
	runtime.GC()
	return driver.Quiesce(setup)
}

func (w *appendWorker) closeStore() error {
	if w.meter == nil {
		return nil
	}
	store := w.meter.Store
	w.meter = nil
	return store.Close()
}

func (w *appendWorker) Close() error {
	if w.profile == nil {
		return w.closeStore()
	}
	pprof.StopCPUProfile()
	return errors.Join(w.profile.Close(), w.closeStore())
}
