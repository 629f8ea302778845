package pmemtest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"testing"
)

const defaultStates = 1000

// Test is a workload, and what must hold after a power loss during it.
type Test struct {
	// Work does the job on empty storage, and calls [Machine.Ack] as things become durable. It may
	// use several goroutines, and should wait for them. It may run many times, and must start afresh in each.
	Work func(m *Machine) error
	// Recover, if set, runs on each state before Check, and on the same Machine. The power also fails
	// during it, and it then runs again on what is left. Those states are in addition to States.
	Recover func(m *Machine) error
	// Check recovers from one state, unless Recover has, and returns an error if the result is wrong.
	// acked is the highest Ack before the power failed, or 0. Calls never overlap, and what one
	// writes is discarded.
	Check func(m *Machine, acked int) error
	// States is how many states to check at most; 0 is 1,000. A workload with fewer than half as many
	// crash points has every one checked, and a larger one is sampled. Reducing a violation takes
	// further checks.
	States int
	// Schedules is how many interleavings of Work to try. All but the first pause its goroutines at
	// random around each call, and each adds up to a quarter of States. 0 is 12 if several of your
	// goroutines use the Machine or its files, and otherwise 1.
	Schedules int
	// Seed picks the sample, the losses, the pauses and the faults. For a workload that makes the same calls in
	// the same order, the same seed finds the same violation.
	Seed uint64
	// Faults also runs Work with one write or sync failing, at one place after another. Work may
	// then return an error. These runs get half of the States, and halve the crash points above.
	Faults bool
	// Barriers also drops, in turn, each call site in Work that flushes, drains or syncs:
	// whole, every time it runs. Up to States more are checked for each site.
	Barriers bool
}

// Report is the result of a Test.
type Report struct {
	// States counts the distinct pairs of a state and acked that Work left to be checked, with no barrier dropped.
	States int
	// Unneeded has, with Barriers, the file:line of each site whose loss no Check noticed, sorted.
	// Either the site is redundant, or Check asks too little. Two sites that cover for each other
	// are both listed, though only one can go.
	Unneeded []string
}

// Run is [Explore] that ends t with any error.
func Run(t testing.TB, test Test) Report {
	t.Helper()
	report, err := Explore(test)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Explore runs a Test. If Recover or Check fails, panics or ends its goroutine, the error is a [*Violation].
// Any other error is from Work, or matches fs.ErrInvalid: a field is wrong, Work used its Machine after
// returning, or it wrote nothing where Check looks, so that nothing could be lost. Several Tests may run at once.
func Explore(test Test) (Report, error) {
	if err := test.validate(); err != nil {
		return Report{}, err
	}
	test.States = cmp.Or(test.States, defaultStates)
	e := newExplorer(test)
	states, found, err := e.explore("")
	report := Report{States: states}
	if found != nil {
		return report, e.violation(found)
	}
	if err != nil {
		return report, err
	}
	if e.outlived.Load() {
		return report, fmt.Errorf("pmemtest: %w: %s", fs.ErrInvalid, outlivedHint)
	}
	for _, site := range slices.Sorted(maps.Keys(e.barriers)) {
		_, found, err := e.explore(site)
		if err != nil {
			return report, fmt.Errorf("%w (with the barrier at %s dropped)", err, site)
		}
		if found == nil {
			report.Unneeded = append(report.Unneeded, site)
		}
	}
	return report, nil
}

func (t Test) validate() error {
	var err error
	switch {
	case t.Work == nil:
		err = errors.New("Test.Work is nil")
	case t.Check == nil:
		err = errors.New("Test.Check is nil")
	case t.States < 0:
		err = fmt.Errorf("Test.States is %d, and cannot be negative", t.States)
	case t.Schedules < 0:
		err = fmt.Errorf("Test.Schedules is %d, and cannot be negative", t.Schedules)
	default:
		return nil
	}
	return fmt.Errorf("pmemtest: %w: %w", fs.ErrInvalid, err)
}
