package pmemtest_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/pmemtest"
)

// A ledger has two accounts that always sum to zero, and a log of one transfer. Each word has its own cache line.
const (
	logged = 64 * iota
	savedFrom
	savedTo
	accountFrom
	accountTo
)

type ledger struct {
	*pmem.Region
	err error
}

func (l *ledger) get(at int64) int64 { return int64(binary.NativeEndian.Uint64(l.Bytes()[at:])) }

func (l *ledger) set(at, value int64) { l.err = errors.Join(l.err, l.StoreUint64(at, uint64(value))) }

func withLedger(use func(m *pmemtest.Machine, l *ledger)) func(*pmemtest.Machine) error {
	return withRegion(func(m *pmemtest.Machine, r *pmem.Region) error {
		l := &ledger{Region: r}
		use(m, l)
		return l.err
	})
}

// ledgerProgram makes transfers under an undo log, and calls undo to recover from one that was under way.
func ledgerProgram(undo func(l *ledger, faulty bool)) program {
	return func(faulty bool) pmemtest.Test {
		return pmemtest.Test{
			Work: withLedger(func(m *pmemtest.Machine, l *ledger) {
				for n := range int64(10) {
					l.set(savedFrom, -n)
					l.set(savedTo, n)
					l.set(logged, 1)
					l.set(accountFrom, -n-1)
					l.set(accountTo, n+1)
					l.set(logged, 0)
					m.Ack(int(n + 1))
				}
			}),
			Recover: withLedger(func(_ *pmemtest.Machine, l *ledger) {
				if l.get(logged) != 0 {
					undo(l, faulty)
				}
			}),
			Check: func(m *pmemtest.Machine, acked int) error {
				return withLedger(func(_ *pmemtest.Machine, l *ledger) {
					from, to := l.get(accountFrom), l.get(accountTo)
					if from+to != 0 || to < int64(acked) {
						l.err = fmt.Errorf("the accounts hold %d and %d", from, to)
					}
				})(m)
			},
		}
	}
}

func clearsFlagBeforeRestoring(l *ledger, faulty bool) {
	if faulty {
		l.set(logged, 0)
	}
	l.set(accountFrom, l.get(savedFrom))
	l.set(accountTo, l.get(savedTo))
	l.set(logged, 0)
}

func restoresWithoutPersisting(l *ledger, faulty bool) {
	copy(l.Bytes()[accountFrom:][:128], l.Bytes()[savedFrom:])
	if !faulty {
		l.err = l.Persist(accountFrom, 128)
	}
	l.set(logged, 0)
}

func wipesLogBeforeItsFlag(l *ledger, faulty bool) {
	l.set(accountFrom, l.get(savedFrom))
	l.set(accountTo, l.get(savedTo))
	if !faulty {
		l.set(logged, 0)
	}
	l.set(savedFrom, 0)
	l.set(savedTo, 0)
	l.set(logged, 0)
}

func TestAViolationInRecoveryNamesBothLosses(t *testing.T) {
	t.Parallel()
	violation := violationOf(t, ledgerProgram(clearsFlagBeforeRestoring)(true))
	assert.Regexp(t, `The power failed just before .*\nRecover ran, and the power failed again just before`,
		violation.Error())
	assert.Contains(t, violation.Site, "recover_test.go:")
}

func TestRecoversErrorIsAViolation(t *testing.T) {
	t.Parallel()
	cause := errors.New("the cause")
	test := counter(1, func(int, int) error { return nil })
	test.Recover = func(*pmemtest.Machine) error { return cause }
	violation := violationOf(t, test)
	assert.Same(t, cause, violation.Err)
	assert.ErrorContains(t, violation, "Recover failed after a power loss")
}
