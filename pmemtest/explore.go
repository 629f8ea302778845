package pmemtest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

const (
	// statesPerFault is about how many states are checked after each injected fault.
	statesPerFault = 8
	// triesPerFault is how often one call may be failed: first whole, and then as chance decides.
	triesPerFault = 4
)

const outlivedHint = "A Machine was used after its Work had returned. " +
	"Work must wait for its goroutines: what they do later is not tested, and may change the state that is being checked."

// explorer runs one Test.
type explorer struct {
	Test
	root     string // the same for Work and Check, as a log and its buffer know each other by path
	search   crashsim.Search
	sites    map[crashsim.Stack]string
	barriers map[string]bool // the sites to drop

	runs     int         // of Work, so far
	outlived atomic.Bool // a Machine was used after its Work had returned

	checkedPmem, checkedDisk bool // Recover or Check has taken such a path

	recovery       crashsim.Search // of the states that an interrupted Recover leaves
	recoveryStates int
	recoveryLuck   *rand.Rand
	reducing       bool // a failure has been found, so Recover is no longer interrupted
}

// finding is a failed Check.
type finding struct {
	*crashsim.Failure
	fault      *crashsim.Moment // the call that had been made to fail, if any
	concurrent bool
}

func newExplorer(test Test) *explorer {
	e := &explorer{Test: test, root: newRoot(), sites: map[crashsim.Stack]string{}, barriers: map[string]bool{}}
	e.search.Check, e.recovery.Check = e.check, e.checkOnce
	e.recoveryLuck = rand.New(rand.NewPCG(test.Seed, 1))
	return e
}

// explore checks the workload with the barriers of one site dropped, or of none.
func (e *explorer) explore(drop string) (states int, _ *finding, _ error) {
	luck := rand.New(rand.NewPCG(e.Seed, 0))
	plain := &run{explorer: e, drop: drop}
	moments, err := plain.work(e.States, luck.Uint64())
	if err != nil {
		return 0, nil, err
	}
	budget, places := e.States, 0
	if e.Faults && plain.fallible > 0 {
		budget, places = budget-budget/2, plain.fallible
	}
	states, failure := e.search.Run(moments, budget, luck.Uint64())
	if failure != nil {
		return states, &finding{Failure: failure, concurrent: plain.concurrent}, nil
	}
	if reason := plain.whyVacuous(); reason != "" {
		return states, nil, fmt.Errorf("pmemtest: %w: %s", fs.ErrInvalid, reason)
	}

	order := luck.Perm(places)
	runs := min(places*triesPerFault, 1+(e.States-states)/statesPerFault)
	for i := 0; i < runs && states < e.States; i++ {
		faulty := &run{explorer: e, drop: drop, failAt: 1 + order[i%places], failure: crashsim.FailIO}
		if i < places {
			faulty.failure = crashsim.FailWhole
		}
		budget := max(1, (e.States-states)/(runs-i))
		moments, err := faulty.work(budget, luck.Uint64())
		if err != nil {
			return states, nil, err
		}
		checked, failure := e.search.Run(moments, budget, luck.Uint64())
		if states += checked; failure != nil {
			return states, &finding{failure, faulty.fault, faulty.concurrent}, nil
		}
	}
	checked, found, err := e.reschedule(plain, luck)
	return states + checked, found, err
}

// reschedule checks the schedules after that of the first run.
func (e *explorer) reschedule(first *run, luck *rand.Rand) (states int, _ *finding, _ error) {
	schedules := e.Schedules
	if schedules == 0 && first.concurrent {
		schedules = defaultSchedules
	}
	budget := max(1, e.States/4)
	for n := range schedules - 1 {
		paused := &run{explorer: e, drop: first.drop, pause: newSchedule(n, first.calls, luck.Uint64()).pause}
		moments, err := paused.work(budget, luck.Uint64())
		if err != nil {
			return states, nil, err
		}
		checked, failure := e.search.Run(moments, budget, luck.Uint64())
		states += checked
		if failure != nil {
			return states, &finding{Failure: failure, concurrent: true}, nil
		}
	}
	return states, nil, nil
}

// run is one call of Work. The storage's lock guards it while that lasts.
type run struct {
	*explorer
	drop    string // the site whose barriers do nothing
	failAt  int    // which write or sync fails, from 1
	failure crashsim.Outcome
	pause   func() // may be nil

	machine  *Machine
	sample   *crashsim.Sample
	fallible int // the writes and syncs so far
	fault    *crashsim.Moment
	dropped  bool
	changed  bool // it has changed the storage

	calls      int
	caller     int  // the first of the user's goroutines to make a call
	concurrent bool // another of them has made one
}

// work returns the moments on which to spend a budget of states.
func (r *run) work(budget int, seed uint64) ([]crashsim.Moment, error) {
	storage := crashsim.BootWatched(r.root, crashsim.Empty(), seed, r.pause)
	defer storage.Unmount()
	r.machine, r.sample = &Machine{storage: storage}, crashsim.NewSample(max(0, budget/2-1), seed)
	storage.Intercept(r.intercept)
	r.runs++
	returned, err := isolate(func() error { return r.Work(r.machine) })
	r.machine.outlived.Store(&r.outlived)
	storage.Intercept(nil)
	switch {
	case r.fault == nil && osHint(err) != "":
		return nil, fmt.Errorf("pmemtest: Work failed: %w\n%s", err, osHint(err))
	case r.fault == nil && err != nil && r.runs > 1:
		return nil, fmt.Errorf("pmemtest: Work failed: %w\n%s", err, r.rerunHint())
	case r.fault == nil && err != nil:
		return nil, fmt.Errorf("pmemtest: Work failed: %w", err)
	case !returned:
		return nil, fmt.Errorf("pmemtest: Work did not return after %s was made to fail: %w", r.describe(*r.fault), err)
	}
	acked := int(r.machine.acked.Load()) // before the state, in case Work has left a goroutine behind
	return r.sample.Moments(crashsim.Moment{State: storage.Kill(), Acked: acked}), nil
}

// whyVacuous says why the states of a run would have passed whatever Work did, if they would.
func (r *run) whyVacuous() string {
	onPmem, onDisk := r.machine.onPmem.Load(), r.machine.onDisk.Load()
	switch {
	case !onPmem && !onDisk:
		return "Work took no path from Machine.Pmem or Machine.Disk, and files elsewhere never lose power"
	case !r.changed && (r.checkedPmem || r.checkedDisk):
		return "Work wrote nothing for Check to find before it returned; it must use the paths that it took, " +
			"through pmemkit's packages, and wait for its goroutines"
	case !onPmem && r.checkedPmem && !r.checkedDisk:
		return "Work used only Machine.Disk, and Check only Machine.Pmem"
	case !onDisk && r.checkedDisk && !r.checkedPmem:
		return "Work used only Machine.Pmem, and Check only Machine.Disk"
	}
	return ""
}

func (r *run) intercept(c crashsim.Call) crashsim.Outcome {
	stack := crashsim.Here()
	r.calls++
	if !r.concurrent && r.site(stack) != "" {
		goroutine := c.Goroutine()
		r.caller = cmp.Or(r.caller, goroutine)
		r.concurrent = goroutine != r.caller
	}
	if c.Op.ReadOnly() {
		return crashsim.Proceed
	}
	r.changed = r.changed || c.Op != crashsim.OpMark
	// Until it first differs, a run is the plain one, which has been checked.
	if r.dropped || r.fault != nil || r.drop == "" && r.failAt == 0 {
		r.sample.Offer(c, stack, int(r.machine.acked.Load()))
	}
	outcome := crashsim.Proceed
	if r.Barriers && c.Op.Barrier() {
		switch site := r.site(stack); {
		case site == "":
		case site == r.drop:
			r.dropped, outcome = true, crashsim.Drop
		case r.drop == "":
			r.barriers[site] = true
		}
	}
	if c.Op == crashsim.OpWrite || c.Op.Barrier() && c.Op != crashsim.OpFlush && c.Op != crashsim.OpFence {
		if r.fallible++; r.fallible == r.failAt && outcome != crashsim.Drop {
			r.fault, outcome = &crashsim.Moment{Op: c.Op, Path: c.Path, Stack: stack}, r.failure
		}
	}
	return outcome
}

func (e *explorer) site(stack crashsim.Stack) string {
	site, known := e.sites[stack]
	if !known {
		site = stack.Site()
		e.sites[stack] = site
	}
	return site
}

// isolate calls f in a goroutine of its own, so that a panic or runtime.Goexit becomes an error.
func isolate(f func() error) (returned bool, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if !returned {
				err = aborted(recover())
			}
		}()
		err = f()
		returned = true
	}()
	<-done
	return returned, err
}

// aborted describes the end of the calling goroutine. Unlike debug.Stack, it is the same each time.
func aborted(panicked any) error {
	var trace strings.Builder
	ending := false
	for frame := range crashsim.Here().Frames() {
		if inRuntime := strings.HasPrefix(frame.Function, "runtime."); inRuntime {
			ending = true
		} else if ending && !strings.HasPrefix(frame.Function, "github.com/pmemkit/pmem/pmemtest.") {
			fmt.Fprintf(&trace, "\n\t%s (%s:%d)", frame.Function, frame.File, frame.Line)
		}
	}
	err, isError := panicked.(error)
	if panicked == nil {
		return errors.New("it ended its goroutine, as t.Fatal does" + trace.String())
	} else if !isError {
		err = fmt.Errorf("%v", panicked)
	}
	return fmt.Errorf("panic: %w%s", err, &trace)
}
