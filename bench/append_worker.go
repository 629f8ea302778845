package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/harness"
)

var appendWorkers = harness.RegisterWorker("append", func() harness.Handler[appendRequest] { return new(appendWorker) })

// appendRequest asks for a round. Only Load differs between a worker's requests.
type appendRequest struct {
	Contender string
	Setup     storeSetup
	Profile   string
	Load      appendLoad
}

// appendWorker keeps one contender open from round to round.
type appendWorker struct {
	meter   *appendMeter
	profile *os.File
}

func (w *appendWorker) Handle(request appendRequest) (harness.Sample, error) {
	contender, setup := appendContenderNamed(request.Contender), request.Setup
	if w.meter == nil || contender.fresh || setup.Growing && w.meter.written.Load() >= growthLimit {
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
	sample, err := w.meter.round(request.Load)
	return sample, errors.Join(err, quiesce(setup))
}

func (w *appendWorker) reopen(contender appendContender, setup storeSetup) error {
	if err := errors.Join(w.closeStore(), os.RemoveAll(setup.Dir), os.Mkdir(setup.Dir, 0o700)); err != nil {
		return err
	}
	store, err := contender.open(setup)
	if err != nil {
		return err
	}
	w.meter = &appendMeter{store: store, setup: setup}
	runtime.GC()
	return quiesce(setup)
}

// quiesce waits for what the contender has left running, and then for what it has left to the file system.
func quiesce(setup storeSetup) error {
	if setup.Quick {
		return nil
	}
	harness.Settle()
	dir, err := os.Open(setup.Dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

func (w *appendWorker) closeStore() error {
	if w.meter == nil {
		return nil
	}
	store := w.meter.store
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
