package wal_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// exit is a way for a callback not to return.
type exit struct {
	leave     func()
	recovered any
}

// eachExit runs test in a bubble, which fails if a goroutine hangs or is left behind.
func eachExit(t *testing.T, test func(*testing.T, exit)) {
	for name, e := range map[string]exit{"panic": {func() { panic("in a callback") }, "in a callback"}, "Goexit": {runtime.Goexit, nil}} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, e) }) })
	}
}

// requireUnwinds checks that the exit reaches call's own goroutine, and leaves no more files open than before.
func (e exit) requireUnwinds(t *testing.T, spy *spyfs.FS, call func()) {
	t.Helper()
	spy.Take()
	returned, recovered := false, make(chan any)
	go func() {
		defer func() { recovered <- recover() }()
		call()
		returned = true
	}()
	require.Equal(t, e.recovered, <-recovered)
	require.False(t, returned)
	synctest.Wait()
	used := map[spyfs.Call]bool{} // an open that fails needs no close
	for _, c := range spy.Take("read", "write", "trylock", "close") {
		used[spyfs.Call{Path: c.Path, Flag: c.Flag}] = c.Op != "close"
	}
	for file, open := range used {
		assert.False(t, open, "%s is still open", file.Path)
	}
}

func spiedLog(t *testing.T) (spy *spyfs.FS, dir string) {
	parent := testenv.MemDir(t)
	dir = filepath.Join(parent, "log")
	writeLog(t, dir, walfile.Auto, sampleRecords(200))
	return spyfs.Mount(t, parent), dir
}

func TestBackupsProgressMayNotReturn(t *testing.T) {
	eachExit(t, func(t *testing.T, e exit) {
		spy, dir := spiedLog(t)
		log, parent, calls := openLog(t, dir, wal.Options{ReadOnly: true}), dir+".copies", 0
		require.NoError(t, log.Backup(t.Context(), dir+".whole", &wal.BackupOptions{Progress: func(_, _ int64) { calls++ }}))
		require.Greater(t, calls, 4)
		for fatal := range calls {
			e.requireUnwinds(t, spy, func() {
				_ = log.Backup(t.Context(), filepath.Join(parent, "copy"), &wal.BackupOptions{Progress: func(_, _ int64) {
					if fatal--; fatal == -1 {
						e.leave()
					}
				}})
			})
			requireNothingIn(t, parent)
		}
	})
}

func TestProgressOfVerifyAndRepairMayNotReturn(t *testing.T) {
	eachExit(t, func(t *testing.T, e exit) {
		spy, dir := spiedLog(t)
		opts := &wal.Options{Progress: func(done, _ int64) {
			if done > 0 {
				e.leave()
			}
		}}
		e.requireUnwinds(t, spy, func() { _, _ = wal.Verify(t.Context(), dir, opts) })
		e.requireUnwinds(t, spy, func() { _, _ = wal.Repair(t.Context(), dir, opts) })
		requireRecords(t, openLog(t, dir, wal.Options{}), sampleRecords(200))
	})
}

type leavingHandler struct {
	slog.Handler
	leave func()
}

func (h leavingHandler) Enabled(context.Context, slog.Level) bool {
	h.leave()
	return false
}

func TestLoggerMayNotReturn(t *testing.T) {
	if !testenv.WithForce(t, "1") { // of which Open warns
		return
	}
	eachExit(t, func(t *testing.T, e exit) {
		spy, dir := spiedLog(t)
		for _, buffer := range []string{"", dir + ".buffer"} {
			opts := wal.Options{BufferPath: buffer, Logger: slog.New(leavingHandler{leave: e.leave})}
			if buffer != "" {
				opts.BufferSize = 1 << 20
			}
			e.requireUnwinds(t, spy, func() { _, _ = wal.Open(dir, &opts) })
		}
		requireRecords(t, openLog(t, dir, wal.Options{}), sampleRecords(200))
	})
}

func TestBodyOfAnIterationMayNotReturn(t *testing.T) {
	eachExit(t, func(t *testing.T, e exit) {
		spy, dir := spiedLog(t)
		for _, readOnly := range []bool{false, true} {
			e.requireUnwinds(t, spy, func() {
				log := openLog(t, dir, wal.Options{ReadOnly: readOnly})
				defer func() { assert.NoError(t, log.Close()) }()
				for record, err := range log.Follow(t.Context(), 1) {
					if assert.NoError(t, err) && record.Index == 150 {
						e.leave()
					}
				}
			})
		}
	})
}
