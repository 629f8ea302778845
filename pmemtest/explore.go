package pmemtest

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

const (
	// statesPerFault is about how many states are checked after each injected fault.
	statesPerFault = 8
	// triesPerFault is how often one call may be failed: first whole, and then as chance decides.
	triesPerFault = 4
)

// explorer runs one Test.
type explorer struct {
	Test
	root     string // the same for Work and Check, as a log and its buffer know each other by path
	search   crashsim.Search
	sites    map[crashsim.Stack]string
	barriers map[string]bool // the sites to drop
}

// finding is a failed Check.
type finding struct {
	*crashsim.Failure
	fault *crashsim.Moment // the call that had been made to fail, if any
}

func newExplorer(test Test) *explorer {
	e := &explorer{Test: test, root: newRoot(), sites: map[crashsim.Stack]string{}, barriers: map[string]bool{}}
	e.search.Check = e.check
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
		return states, &finding{Failure: failure}, nil
	}
	if !plain.machine.used.Load() {
		return states, nil, fmt.Errorf("pmemtest: %w: Work took no path from Machine.Pmem or Machine.Disk, "+
			"and files elsewhere never lose power", fs.ErrInvalid)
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
			return states, &finding{failure, faulty.fault}, nil
		}
	}
	return states, nil, nil
}

func (e *explorer) check(at crashsim.Moment, after *crashsim.State) error {
	m := &Machine{storage: crashsim.BootAt(e.root, after, 0)}
	defer m.storage.Unmount()
	_, err := isolate(func() error { return e.Check(m, at.Acked) })
	return err
}

// run is one call of Work. The storage's lock guards it while that lasts.
type run struct {
	*explorer
	drop    string // the site whose barriers do nothing
	failAt  int    // which write or sync fails, from 1
	failure crashsim.Outcome

	machine  *Machine
	sample   *crashsim.Sample
	fallible int // the writes and syncs so far
	fault    *crashsim.Moment
	dropped  bool
}

// work returns the moments on which to spend a budget of states.
func (r *run) work(budget int, seed uint64) ([]crashsim.Moment, error) {
	storage := crashsim.BootAt(r.root, crashsim.Empty(), seed)
	defer storage.Unmount()
	r.machine, r.sample = &Machine{storage: storage}, crashsim.NewSample(max(0, budget/2-1), seed)
	storage.Intercept(r.intercept)
	returned, err := isolate(func() error { return r.Work(r.machine) })
	storage.Intercept(nil)
	switch {
	case r.fault == nil && osHint(err) != "":
		return nil, fmt.Errorf("pmemtest: Work failed: %w\n%s", err, osHint(err))
	case r.fault == nil && err != nil:
		return nil, fmt.Errorf("pmemtest: Work failed: %w", err)
	case !returned:
		return nil, fmt.Errorf("pmemtest: Work did not return after %s was made to fail: %w", r.describe(*r.fault), err)
	}
	acked := int(r.machine.acked.Load()) // before the state, in case Work has left a goroutine behind
	return r.sample.Moments(crashsim.Moment{State: storage.Kill(), Acked: acked}), nil
}

func (r *run) intercept(c crashsim.Call) crashsim.Outcome {
	if c.Op.ReadOnly() {
		return crashsim.Proceed
	}
	stack := crashsim.Here()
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
