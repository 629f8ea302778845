package pmemtest_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/walfile"
)

func TestAFailureInALaterRunSaysSo(t *testing.T) {
	for name, workErr := range map[string]error{"in Check": nil, "in Work": fs.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			runs := 0
			_, err := pmemtest.Explore(pmemtest.Test{
				Schedules: 3,
				Work: func(m *pmemtest.Machine) error {
					runs++
					m.Ack(runs)
					if runs > 1 {
						return workErr
					}
					return walfile.MkdirAll(m.Disk("db"), 0o700)
				},
				Check: func(_ *pmemtest.Machine, acked int) error {
					if acked > 1 {
						return fmt.Errorf("acked is %d", acked)
					}
					return nil
				},
			})
			assert.ErrorContains(t, err, "This was run 2 of Work, which must start afresh")
		})
	}
}

func TestAViolationSaysThatAMachineOutlivedWork(t *testing.T) {
	explore := func(late func(*pmemtest.Machine)) error {
		var kept *pmemtest.Machine
		_, err := pmemtest.Explore(pmemtest.Test{
			Work: func(m *pmemtest.Machine) error {
				kept = m
				m.Ack(1)
				return walfile.MkdirAll(m.Disk("db"), 0o700)
			},
			Check: func(m *pmemtest.Machine, _ int) error {
				late(kept)
				return errors.New("no data in " + m.Disk("db"))
			},
		})
		return err
	}
	const hint = "used after its Work had returned"
	require.ErrorContains(t, explore(func(m *pmemtest.Machine) { m.Ack(2) }), hint)
	require.ErrorContains(t, explore(func(m *pmemtest.Machine) { m.Disk("db") }), hint)

	err := explore(func(*pmemtest.Machine) {})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), hint)
	assert.NotContains(t, err.Error(), "afresh")
}

// mixesUp is a Test whose Check finds no file, as it looks on another medium than Work used, and is content with that.
func mixesUp(written, read func(*pmemtest.Machine, string) string) pmemtest.Test {
	return pmemtest.Test{
		Work:  func(m *pmemtest.Machine) error { return walfile.MkdirAll(written(m, "db"), 0o700) },
		Check: listsDirectory(read),
	}
}

// listsDirectory is a Check that passes whatever it finds.
func listsDirectory(on func(*pmemtest.Machine, string) string) func(*pmemtest.Machine, int) error {
	return func(m *pmemtest.Machine, _ int) error {
		_, _ = walfile.ReadDir(on(m, "db"))
		return nil
	}
}

// acksLate is a Test that passes, but for an Ack after Work has returned.
func acksLate() pmemtest.Test {
	var kept *pmemtest.Machine
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			kept = m
			return walfile.MkdirAll(m.Disk("db"), 0o700)
		},
		Check: func(*pmemtest.Machine, int) error {
			kept.Ack(1)
			return nil
		},
	}
}
