package main

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// forScratchCommands gives each command that makes a scratch directory an empty DIR.
func forScratchCommands(t *testing.T, test func(t *testing.T, command, dir string)) {
	for _, command := range []string{"probe", "bench"} {
		t.Run(command, func(t *testing.T) {
			dir, err := filepath.EvalSymlinks(testenv.MemDir(t))
			require.NoError(t, err)
			test(t, command, dir)
		})
	}
}

func assertNoScratch(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestScratchNeedsADirectory(t *testing.T) {
	forScratchCommands(t, func(t *testing.T, command, dir string) {
		file := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(file, nil, 0o600))
		for _, path := range []string{filepath.Join(dir, "typo"), file} {
			got := pmemwal("", command, path)
			assert.Equal(t, exitFailed, got.status)
			assert.Contains(t, got.stderr, path+": ")
		}
		assertNoScratch(t, dir)
	})
}

func TestScratchSparesALiveLog(t *testing.T) {
	forScratchCommands(t, func(t *testing.T, command, dir string) {
		succeed(t, "kept\n", "append", dir)
		log, err := wal.Open(dir, &wal.Options{SegmentSize: 64 << 10})
		require.NoError(t, err)
		defer log.Close()
		another := filepath.Join(dir, scratchPrefix+"1")
		require.NoError(t, os.Mkdir(another, 0o700))
		// The log may be preparing a segment, so only the files that it has now are compared.
		kept := map[string][]byte{}
		for _, segment := range log.Segments() {
			kept[segment.Path], err = os.ReadFile(segment.Path)
			require.NoError(t, err)
		}

		succeed(t, "", command, dir, "--duration=10ms")

		for path, before := range kept {
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, before, after)
		}
		left, err := fs.Glob(os.DirFS(dir), scratchPrefix+"*")
		require.NoError(t, err)
		assert.Equal(t, []string{filepath.Base(another)}, left)
		_, err = log.Append([]byte("more"))
		require.NoError(t, err)
		assert.Equal(t, "kept\nmore\n", succeed(t, "", "dump", dir))
	})
}

// The runs below would take an hour, if what befalls them did not end them.

func TestScratchGoesAfterAFailure(t *testing.T) {
	if !testenv.WithForce(t, "") { // forced pmem makes no call that could fail
		return
	}
	forScratchCommands(t, func(t *testing.T, command, dir string) {
		spy := spyfs.Mount(t, dir)
		for _, failure := range []struct {
			op    string
			after int64
			err   error
		}{
			{"fallocate", 0, syscall.ENOSPC},
			{"fallocate", 4, syscall.ENOSPC},
			{"write", 300, syscall.ENOSPC},
			{"write", 300, syscall.EIO},
		} {
			var calls atomic.Int64
			spy.Before(func(c spyfs.Call) error {
				if c.Op == failure.op && calls.Add(1) > failure.after {
					return failure.err
				}
				return nil
			})
			got := pmemwal("", command, dir, "--duration=1h")
			assert.Equal(t, exitFailed, got.status, failure)
			assert.Contains(t, got.stderr, failure.err.Error())
			assert.Empty(t, got.stdout)
			assertNoScratch(t, dir)
		}
	})
}

func TestScratchGoesAfterAnInterrupt(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	forScratchCommands(t, func(t *testing.T, command, dir string) {
		spy := spyfs.Mount(t, dir)
		for _, afterWrites := range []int64{1, 300} {
			ctx, cancel := context.WithCancel(t.Context())
			var writes atomic.Int64
			spy.Before(func(c spyfs.Call) error {
				if c.Op == "write" && writes.Add(1) == afterWrites {
					cancel()
				}
				return nil
			})
			var stdout, stderr strings.Builder
			assert.Equal(t, exitFailed, run(ctx, []string{command, dir, "--duration=1h"}, nil, &stdout, &stderr))
			cancel()
			assert.Contains(t, stderr.String(), "interrupted")
			assert.Empty(t, stdout.String())
			assertNoScratch(t, dir)
		}
	})
}

// scratchWatcher is an output that is closed, and must not be written to before dir is empty.
type scratchWatcher struct {
	t      *testing.T
	dir    string
	writes int
}

func (w *scratchWatcher) Write([]byte) (int, error) {
	w.writes++
	assertNoScratch(w.t, w.dir)
	return 0, syscall.EPIPE
}

func TestScratchGoesBeforeAnyOutput(t *testing.T) {
	if !testenv.WithForce(t, "1") { // of which a log warns as it opens
		return
	}
	forScratchCommands(t, func(t *testing.T, command, dir string) {
		output := &scratchWatcher{t: t, dir: dir}
		run(t.Context(), []string{command, dir, "--duration=10ms"}, nil, output, output)
		assert.Positive(t, output.writes)
	})
}
