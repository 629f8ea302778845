package pmemtest_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/raw"
	"github.com/pmemkit/pmem/wal"
)

// syncedNote leaves it to handle what becomes of an msync's error.
func syncedNote(handle func(sync func() error) error) pmemtest.Test {
	return rawNote(onDisk, func(flag, body []byte, _ bool) error {
		copy(body, noteBody)
		if err := handle(func() error { return raw.Msync(body) }); err != nil {
			return err
		}
		flag[0] = 1
		return raw.Msync(flag)
	})(false)
}

func TestFaultsFindAMishandledError(t *testing.T) {
	t.Parallel()
	for name, handle := range map[string]func(func() error) error{
		"ignored": func(sync func() error) error { _ = sync(); return nil },
		"retried": func(sync func() error) error {
			if sync() == nil {
				return nil
			}
			return sync()
		},
	} {
		t.Run(name, func(t *testing.T) {
			test := syncedNote(handle)
			pmemtest.Run(t, test)
			for test.Faults = true; test.Seed < 8; test.Seed++ {
				violation := violationOf(t, test)
				assert.Regexp(t, `the msync of "note" on disk at .*options_test.go:\d+ was made to fail`, violation.Error())
				assert.ErrorContains(t, violation, "which a failed sync dropped for good")
			}
		})
	}
}

func TestWorkMayReturnAFault(t *testing.T) {
	t.Parallel()
	var failed error
	test := syncedNote(func(sync func() error) error {
		err := sync()
		failed = errors.Join(failed, err)
		return err
	})
	test.Faults = true
	pmemtest.Run(t, test)
	assert.ErrorIs(t, failed, syscall.EIO)
}

func TestWorkMayNotPanicOnAFault(t *testing.T) {
	t.Parallel()
	test := syncedNote(func(sync func() error) error {
		if err := sync(); err != nil {
			panic(err)
		}
		return nil
	})
	test.Faults = true
	_, err := pmemtest.Explore(test)
	assert.ErrorContains(t, err, `Work did not return after the msync of "note"`)
}

func TestConcurrentAppendsWithFaults(t *testing.T) {
	t.Parallel()
	for _, on := range []medium{onPmem, onDisk} {
		pmemtest.Run(t, pmemtest.Test{
			States:    150,
			Schedules: 2,
			Faults:    true,
			Work: func(m *pmemtest.Machine) error {
				log, err := wal.Open(on(m, "log"), logOptions)
				if err != nil {
					return err
				}
				var writers sync.WaitGroup
				errs := make([]error, 4)
				for w := range errs {
					writers.Go(func() {
						for i := 0; i < 5 && errs[w] == nil; i++ {
							var index uint64
							if index, errs[w] = log.Append(noteBody); errs[w] == nil {
								m.Ack(int(index))
							}
						}
					})
				}
				writers.Wait()
				return errors.Join(append(errs, log.Close())...)
			},
			Check: checkLog(on),
		})
	}
}

// nextLine returns the site of the line after its call.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line+1)
}

func TestBarriersListsWhatCheckDoesNotNeed(t *testing.T) {
	t.Parallel()
	var flush, drain, spare, publish string
	test := rawNote(onPmem, func(flag, body []byte, _ bool) error {
		copy(body, noteBody)
		for off := 0; off < len(body); off += 64 {
			flush = nextLine()
			raw.Flush(body[off:][:64])
		}
		drain = nextLine()
		raw.Drain()
		publish = nextLine()
		raw.MemsetPersist(flag, 1)
		for range 2 {
			spare = nextLine()
			raw.Flush(body)
		}
		return nil
	})(false)
	plain := pmemtest.Run(t, test)
	require.Empty(t, plain.Unneeded)

	test.Barriers = true
	report := pmemtest.Run(t, test)
	assert.Equal(t, pmemtest.Report{States: plain.States, Unneeded: []string{spare}}, report)

	test.Check = acceptAll
	assert.ElementsMatch(t, []string{flush, drain, publish, spare}, pmemtest.Run(t, test).Unneeded)
}

func TestBarriersDropsASyncInsideTheLibrary(t *testing.T) {
	t.Parallel()
	test := regionNote(onDisk, storeThroughBytes)(false)
	test.Barriers = true
	needless := pmemtest.Run(t, test).Unneeded
	test.Check = acceptAll
	var needed []string
	for _, site := range pmemtest.Run(t, test).Unneeded {
		if !slices.Contains(needless, site) {
			needed = append(needed, plantedSource(t, site))
		}
	}
	assert.Regexp(t, `r\.Persist\(bodyAt`, strings.Join(needed, "\n"))
	assert.Regexp(t, `r\.StoreUint64\(flagAt`, strings.Join(needed, "\n"))
}
