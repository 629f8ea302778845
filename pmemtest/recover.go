package pmemtest

import (
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

// minRecoveryStates is how many states of each Recover may be checked, however many have been already.
const minRecoveryStates = 8

// recoverError is an error of Recover's, and not of Check's.
type recoverError struct{ error }

// secondLoss is a failure after the power has also failed during Recover.
type secondLoss struct{ *crashsim.Failure }

func (s secondLoss) Error() string { return s.Err.Error() }

// check recovers from a state and checks the result. It then does so for the states that a power
// loss during that recovery could leave.
func (e *explorer) check(at crashsim.Moment, after *crashsim.State) error {
	if e.Recover == nil || e.reducing {
		return e.checkOnce(at, after)
	}
	// A few recoveries are searched in depth, and many a little each.
	budget := max(minRecoveryStates, (e.States-e.recoveryStates)/8)
	seed := e.recoveryLuck.Uint64()
	moments, err := e.restart(after, at.Acked, crashsim.NewSample(budget/2-1, seed))
	if err != nil {
		return err
	}
	e.recovery.Pass(after, at.Acked)
	checked, failure := e.recovery.Run(moments, budget, seed)
	e.recoveryStates += checked
	if failure != nil {
		return secondLoss{failure}
	}
	return nil
}

func (e *explorer) checkOnce(at crashsim.Moment, after *crashsim.State) error {
	_, err := e.restart(after, at.Acked, nil)
	return err
}

// restart runs Recover and Check on a state. Given a sample, it returns the moments of Recover.
func (e *explorer) restart(s *crashsim.State, acked int, sample *crashsim.Sample) (moments []crashsim.Moment, _ error) {
	m := &Machine{storage: crashsim.BootWatched(e.root, s, 0, nil)}
	defer m.storage.Unmount()
	if sample != nil {
		m.storage.Intercept(func(c crashsim.Call) crashsim.Outcome {
			if !c.Op.ReadOnly() && c.Op != crashsim.OpMark {
				sample.Offer(c, crashsim.Here(), acked)
			}
			return crashsim.Proceed
		})
	}
	if e.Recover != nil {
		if _, err := isolate(func() error { return e.Recover(m) }); err != nil {
			return nil, recoverError{err}
		}
	}
	if sample != nil {
		m.storage.Intercept(nil)
		moments = sample.Moments(crashsim.Moment{State: m.storage.Kill(), Acked: acked})
	}
	_, err := isolate(func() error { return e.Check(m, acked) })
	e.checkedPmem, e.checkedDisk = e.checkedPmem || m.onPmem.Load(), e.checkedDisk || m.onDisk.Load()
	return moments, err
}
