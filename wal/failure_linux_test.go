package wal_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// underMethods runs test for each of methods, and for pmem_drain on forced pmem.
func underMethods(t *testing.T, test func(*testing.T, walfile.Method), methods ...walfile.Method) {
	for _, method := range methods {
		t.Run(method.String(), func(t *testing.T) { test(t, method) })
	}
	t.Run("pmem_drain", func(t *testing.T) {
		if testenv.WithForce(t, "1") {
			test(t, walfile.PmemDrain)
		}
	})
}

// appendUntilError goes on because a commit on pmem makes no system call that could fail.
func appendUntilError(log *wal.Log) (err error) {
	for i := 0; i < 1000 && err == nil; i++ {
		_, next := log.Bounds()
		_, err = log.Append(numbered(next))
	}
	return err
}

// requireFailedForGood tries every change, and Close last. In between it calls read.
func requireFailedForGood(t *testing.T, log *wal.Log, cause error, read func()) {
	t.Helper()
	first, next := log.Bounds()
	errOf := func(_ uint64, err error) error { return err }
	errs := map[string]error{
		"Append":        errOf(log.Append(nil)),
		"AppendAsync":   errOf(log.AppendAsync(nil)),
		"AppendContext": errOf(log.AppendContext(t.Context(), nil)),
		"SetMeta":       log.SetMeta("late", []byte("x")),
		"TruncateFront": log.TruncateFront(first + 1),
		"TruncateBack":  log.TruncateBack(next - 1),
		"Reset":         log.Reset(next + 5),
	}
	require.Equal(t, [2]uint64{first, next}, boundsOf(log))
	read()
	errs["Close"] = log.Close()
	for name, err := range errs {
		assert.ErrorIs(t, err, wal.ErrFailed, name)
		assert.ErrorIs(t, err, cause, name)
	}
}

func TestFailedWriteOrSyncIsFinal(t *testing.T) {
	t.Parallel()
	underMethods(t, func(t *testing.T, method walfile.Method) {
		for _, failing := range []string{"write", "sync"} {
			for _, change := range []failingChange{
				{"Append", appendUntilError, func(next uint64) [2]uint64 { return [2]uint64{1, next + 1} }},
				{"SetMeta", func(l *wal.Log) error { return l.SetMeta("k", []byte("v")) }, func(next uint64) [2]uint64 { return [2]uint64{1, next} }},
				{"TruncateFront", func(l *wal.Log) error { return l.TruncateFront(50) }, func(next uint64) [2]uint64 { return [2]uint64{50, next} }},
				{"TruncateBack", func(l *wal.Log) error { return l.TruncateBack(20) }, func(uint64) [2]uint64 { return [2]uint64{1, 20} }},
				{"Reset", func(l *wal.Log) error { return l.Reset(900) }, func(uint64) [2]uint64 { return [2]uint64{900, 900} }},
			} {
				t.Run(failing+" in "+change.name, func(t *testing.T) { change.test(t, method, failing) })
			}
		}
	}, walfile.Fdatasync, walfile.OpenDatasync, walfile.Msync, walfile.Auto)
}

type failingChange struct {
	name string
	run  func(*wal.Log) error
	// done returns the bounds if the change took effect all the same.
	done func(next uint64) [2]uint64
}

func (c failingChange) test(t *testing.T, method walfile.Method, failing string) {
	dir, opts := testenv.MemDir(t), wal.Options{Method: method, SegmentSize: smallSegment}
	var broken atomic.Bool
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if broken.Load() && strings.Contains(call.Op, failing) {
			return syscall.EIO
		}
		return nil
	})
	log := openLog(t, dir, opts)
	appendNumbered(t, log, 55)

	broken.Store(true)
	err := c.run(log)
	broken.Store(false)
	require.ErrorIs(t, err, wal.ErrFailed)
	require.ErrorIs(t, err, syscall.EIO)
	require.ErrorContains(t, err, dir)
	_, next := log.Bounds()
	require.GreaterOrEqual(t, next, uint64(56))
	requireFailedForGood(t, log, syscall.EIO, func() { requireNumbered(t, log, 1, next) })

	log = openLog(t, dir, opts)
	require.False(t, log.Recovery().Clean)
	require.Contains(t, [][2]uint64{{1, next}, c.done(next)}, boundsOf(log))
	require.NotContains(t, log.MetaKeys(), "late")
	first, _ := log.Bounds()
	requireNumbered(t, log, first, appendNumbered(t, log, 50))
}

func TestShrunkenSegmentIsAnError(t *testing.T) {
	underMethods(t, func(t *testing.T, method walfile.Method) {
		for _, size := range []int64{0, 4096, 20480} {
			t.Run(fmt.Sprint("to ", size), func(t *testing.T) {
				dir := testenv.MemDir(t)
				log := openLog(t, dir, wal.Options{Method: method, SegmentSize: smallSegment})
				next := appendNumbered(t, log, 5)
				path := slices.Min(segmentPaths(t, dir))
				require.NoError(t, os.Truncate(path, size))

				err := appendUntilError(log)
				require.ErrorIs(t, err, wal.ErrFailed)
				require.ErrorIs(t, err, mapping.ErrFault)
				require.ErrorContains(t, err, path)
				requireFailedForGood(t, log, mapping.ErrFault, func() {
					if size <= 4096 {
						_, err := log.Read(next - 1)
						require.ErrorIs(t, err, wal.ErrCorrupt)
						return
					}
					_, end := log.Bounds()
					requireNumbered(t, log, 1, end)
				})
				require.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrCorrupt, "never a shorter log")
			})
		}
	}, walfile.Msync)
}
