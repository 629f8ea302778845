package pmemtest_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/raw"
)

// counter persists and acknowledges each value up to n in one word, and gives check what is left.
func counter(n int, check func(value, acked int) error) pmemtest.Test {
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			return withMapping(m.Pmem("counter"), func(data []byte) error {
				for i := 1; i <= n; i++ {
					binary.LittleEndian.PutUint64(data, uint64(i))
					raw.Persist(data[:8])
					m.Ack(i)
				}
				return nil
			})
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			return withMapping(m.Pmem("counter"), func(data []byte) error {
				return check(int(binary.LittleEndian.Uint64(data)), acked)
			})
		},
	}
}

func acceptAll(*pmemtest.Machine, int) error { return nil }

func violationOf(t *testing.T, test pmemtest.Test) *pmemtest.Violation {
	t.Helper()
	_, err := pmemtest.Explore(test)
	var violation *pmemtest.Violation
	require.ErrorAs(t, err, &violation)
	return violation
}

type outcome struct{ value, acked int }

// outcomes returns what each Check of a counter saw, in order.
func outcomes(t *testing.T, n, states int, seed uint64) (seen []outcome) {
	t.Helper()
	test := counter(n, func(value, acked int) error {
		seen = append(seen, outcome{value, acked})
		return nil
	})
	test.States, test.Seed = states, seed
	report := pmemtest.Run(t, test)
	assert.Len(t, seen, report.States)
	return seen
}

func TestASmallWorkloadHasEveryCrashPointChecked(t *testing.T) {
	t.Parallel()
	const n = 160 // with three crash points each, just under half of the default States
	want := map[outcome]bool{{0, 0}: true}
	for i := 1; i <= n; i++ {
		want[outcome{i, i - 1}], want[outcome{i, i}] = true, true
	}
	for _, states := range []int{0, math.MaxInt} {
		got := map[outcome]bool{}
		for _, o := range outcomes(t, n, states, 0) {
			got[o] = true
		}
		assert.Equal(t, want, got)
	}
}

func TestALargeWorkloadIsSampledFromEndToEnd(t *testing.T) {
	t.Parallel()
	const n = 1000
	seen := outcomes(t, n, 200, 1)
	assert.LessOrEqual(t, len(seen), 200)
	assert.Contains(t, seen, outcome{n, n})
	tenths := map[int]bool{}
	for _, o := range seen {
		tenths[min(o.acked*10/n, 9)] = true
	}
	assert.Len(t, tenths, 10)
	assert.Equal(t, seen, outcomes(t, n, 200, 1), "the same seed")
	assert.NotEqual(t, seen, outcomes(t, n, 200, 2), "another seed")
}

func TestStatesIsALimit(t *testing.T) {
	t.Parallel()
	for _, faults := range []bool{false, true} {
		for states := 1; states <= 12; states++ {
			test, checks := walfileNote(bodyAt)(false), 0
			test.Check = func(*pmemtest.Machine, int) error { checks++; return nil }
			test.States, test.Faults = states, faults
			assert.Equal(t, pmemtest.Run(t, test).States, checks)
			assert.Positive(t, checks)
			assert.LessOrEqual(t, checks, states)
		}
	}
}

func TestASampledViolationIsNearItsCause(t *testing.T) {
	t.Parallel()
	assert.InDelta(t, 704+15, violationOf(t, rareFault(true)).Acked, 15)
}

func TestASeedReplaysItsViolation(t *testing.T) {
	t.Parallel()
	texts := map[string]bool{}
	for seed := range uint64(4) {
		test := counter(500, func(value, _ int) error {
			if value%7 == 3 {
				return fmt.Errorf("the value is %d", value)
			}
			return nil
		})
		test.States, test.Seed = 100, seed
		first := violationOf(t, test)
		assert.Equal(t, first, violationOf(t, test))
		assert.ErrorContains(t, first, fmt.Sprintf("Seed: %d.", seed))
		texts[first.Err.Error()] = true
	}
	assert.Greater(t, len(texts), 1, "the seed chose nothing")
}

func TestParallelTestsShareNothing(t *testing.T) {
	t.Parallel()
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			undrained := rawBody(persistBody, func(b []byte) {
				raw.MemcpyNodrain(b, noteBody)
				runtime.Gosched() // for another test to drain
			})
			for range 5 {
				pmemtest.Run(t, undrained(false))
				assert.ErrorContains(t, violationOf(t, undrained(true)), "had not drained")
			}
		})
	}
}

// workers has each goroutine publish a note of its own. The last may leave out its Persist.
func workers(on medium, faulty bool) pmemtest.Test {
	const count, stride = 4, 2 * noteSize
	withRegion := func(m *pmemtest.Machine, use func(r *pmem.Region) error) error {
		r, err := pmem.Map(on(m, "notes"), &pmem.Options{Size: count * stride})
		if err != nil {
			return err
		}
		return errors.Join(use(r), r.Close())
	}
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			return withRegion(m, func(r *pmem.Region) error {
				var all sync.WaitGroup
				errs := make([]error, count)
				for i := range int64(count) {
					all.Go(func() {
						if copy(r.Bytes()[i*stride+bodyAt:], noteBody); !faulty || i < count-1 {
							errs[i] = r.Persist(i*stride+bodyAt, bodyEnd-bodyAt)
						}
						errs[i] = errors.Join(errs[i], r.StoreUint64(i*stride, 1))
						m.Ack(1)
					})
				}
				all.Wait()
				return errors.Join(errs...)
			})
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			return withRegion(m, func(r *pmem.Region) error {
				published := 0
				for i := range count {
					if note := r.Bytes()[i*stride:]; [8]byte(note) != [8]byte{} {
						if published++; string(note[bodyAt:bodyEnd]) != string(noteBody) {
							return fmt.Errorf("note %d is garbled", i)
						}
					}
				}
				if published < acked {
					return errors.New("every note is gone")
				}
				return nil
			})
		},
	}
}

func TestConcurrentWork(t *testing.T) {
	t.Parallel()
	for _, on := range []medium{onPmem, onDisk} {
		pmemtest.Run(t, workers(on, false))
		assert.EqualError(t, violationOf(t, workers(on, true)).Err, "note 3 is garbled")
	}
}

func TestAckedIsTheHighestAck(t *testing.T) {
	t.Parallel()
	var seen []int
	pmemtest.Run(t, pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			m.Pmem("unused")
			for _, n := range []int{-1, 5, 2, 7} {
				m.Ack(n)
			}
			return nil
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			m.Ack(100)
			seen = append(seen, acked)
			return nil
		},
	})
	assert.Equal(t, []int{0, 5, 7}, seen)
}

func TestWhatCheckWritesIsDiscarded(t *testing.T) {
	t.Parallel()
	test := counter(3, nil)
	test.Check = func(m *pmemtest.Machine, _ int) error {
		data, _, err := raw.MapFile(m.Pmem("dir/scratch"), 4096, raw.FileCreate|raw.FileExcl, 0)
		if err != nil {
			return err
		}
		return raw.Unmap(data)
	}
	assert.Greater(t, pmemtest.Run(t, test).States, 3)
}

func TestAnAbortedCheckIsAViolation(t *testing.T) {
	t.Parallel()
	for want, abort := range map[string]func(){
		"panic: no header":                         func() { panic("no header") },
		"panic: runtime error: index out of range": func() { _ = noteBody[len(noteBody)] },
		"as t.Fatal does":                          runtime.Goexit,
	} {
		violation := violationOf(t, counter(3, func(value, _ int) error {
			if value == 2 {
				abort()
			}
			return nil
		}))
		assert.ErrorContains(t, violation, want)
		assert.ErrorContains(t, violation.Err, "pmemtest_test.go:")
		assert.Equal(t, 1, violation.Acked)
	}
}

func TestErrorsAreWrapped(t *testing.T) {
	t.Parallel()
	cause := errors.New("the cause")
	assert.ErrorIs(t, violationOf(t, counter(1, func(int, int) error { return cause })), cause)
	for _, work := range []func(*pmemtest.Machine) error{
		func(*pmemtest.Machine) error { return cause },
		func(*pmemtest.Machine) error { panic(cause) },
	} {
		_, err := pmemtest.Explore(pmemtest.Test{Work: work, Check: acceptAll, Faults: true})
		assert.ErrorIs(t, err, cause)
		assert.NotErrorAs(t, err, new(*pmemtest.Violation))
	}
}

// fatalT records the failure that would end a test.
type fatalT struct {
	testing.TB
	text string
}

func (f *fatalT) Fatal(args ...any) { f.text = fmt.Sprint(args...) }

func TestRunFailsWithTheViolation(t *testing.T) {
	t.Parallel()
	recorder := &fatalT{TB: t}
	pmemtest.Run(recorder, pairOfWords(true))
	assert.Equal(t, violationOf(t, pairOfWords(true)).Error(), recorder.text)
}

func TestInvalidTests(t *testing.T) {
	t.Parallel()
	work, realPath := counter(1, nil).Work, filepath.Join(t.TempDir(), "file")
	for want, test := range map[string]pmemtest.Test{
		"Test.Work is nil":     {Check: acceptAll},
		"Test.Check is nil":    {Work: work},
		"Test.States is -1":    {Work: work, Check: acceptAll, States: -1},
		"Test.Schedules is -1": {Work: work, Check: acceptAll, Schedules: -1},
		"Work wrote nothing": {Check: listsDirectory((*pmemtest.Machine).Disk), Work: func(m *pmemtest.Machine) error {
			m.Ack(len(m.Disk("unused")))
			return withMapping(realPath, func([]byte) error { return nil })
		}},
		"only Machine.Disk, and Check only Machine.Pmem": mixesUp((*pmemtest.Machine).Disk, (*pmemtest.Machine).Pmem),
		"only Machine.Pmem, and Check only Machine.Disk": mixesUp((*pmemtest.Machine).Pmem, (*pmemtest.Machine).Disk),
		"used after its Work had returned":               acksLate(),
		"Work took no path": {Check: acceptAll, Work: func(*pmemtest.Machine) error {
			return withMapping(realPath, func([]byte) error { return nil })
		}},
	} {
		_, err := pmemtest.Explore(test)
		assert.ErrorIs(t, err, fs.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestANameCannotLeaveItsMedium(t *testing.T) {
	t.Parallel()
	_, err := pmemtest.Explore(pmemtest.Test{Check: acceptAll, Work: func(m *pmemtest.Machine) error {
		m.Pmem("../disk/file")
		return nil
	}})
	assert.ErrorContains(t, err, `"../disk/file" leads outside the simulated pmem`)
}

func TestPackageOSFailsAtOnce(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(path string) error{
		"WriteFile": func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"MkdirAll":  func(path string) error { return os.MkdirAll(path, 0o700) },
		"Rename":    func(path string) error { return os.Rename(path, path+".old") },
		"Stat":      func(path string) error { _, err := os.Stat(path); return err },
	} {
		inWork := pmemtest.Test{Work: func(m *pmemtest.Machine) error { return call(m.Disk("file")) }, Check: acceptAll}
		inCheck := counter(1, nil)
		inCheck.Check = func(m *pmemtest.Machine, _ int) error { return call(m.Pmem("counter")) }
		for _, test := range []pmemtest.Test{inWork, inCheck} {
			_, err := pmemtest.Explore(test)
			require.Error(t, err, name)
			if runtime.GOOS != "windows" {
				assert.ErrorIs(t, err, syscall.ENOTDIR, "or a caller might take the file to be missing")
				assert.ErrorContains(t, err, "package os", name)
			}
		}
	}
}

func TestAGrownFileIsMappedOnceItsMappingsAreClosed(t *testing.T) {
	t.Parallel()
	pmemtest.Run(t, pmemtest.Test{Check: acceptAll, Work: func(m *pmemtest.Machine) error {
		larger := &pmem.Options{Size: 2 * noteSize}
		err := withMapping(m.Pmem("file"), func([]byte) error {
			_, err := pmem.Map(m.Pmem("file"), larger)
			return err
		})
		assert.ErrorContains(t, err, "until its older mappings are closed")
		r, err := pmem.Map(m.Pmem("file"), larger)
		if err != nil {
			return err
		}
		return r.Close()
	}})
}
