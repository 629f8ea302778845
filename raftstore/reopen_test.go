package raftstore_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// faulty is a store with entries 1 to 5, on a disk whose syncs can fail after their bytes have been written.
type faulty struct {
	*raftstore.Store
	dir   string
	fails atomic.Bool
}

func newFaulty(t *testing.T, buffered bool) *faulty {
	root := testenv.MemDir(t)
	f := &faulty{dir: filepath.Join(root, "store")}
	spyfs.Intercept(t, root, func(c spyfs.Call) error {
		if f.fails.Load() && strings.HasSuffix(c.Op, "sync") {
			return syscall.EIO
		}
		return nil
	})
	options := wal.Options{Method: walfile.Fdatasync}
	if buffered {
		options.BufferPath, options.BufferSize = filepath.Join(root, "buffer"), 64<<10
	}
	var err error
	f.Store, err = raftstore.Open(f.dir, &options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	require.NoError(t, f.StoreLogs(storetest.Entries(1, 5, 1, 10)))
	return f
}

func TestEntriesThatFailedAreNotStored(t *testing.T) {
	for _, buffered := range []bool{false, true} {
		f, model := newFaulty(t, buffered), raft.NewInmemStore()
		require.NoError(t, model.StoreLogs(storetest.Entries(1, 5, 1, 10)))
		f.fails.Store(true)
		for range 3 {
			require.ErrorIs(t, f.StoreLogs(storetest.Entries(6, 8, 1, 10)), wal.ErrFailed)
			storetest.RequireSameLogs(t, model, f)
		}
		f.fails.Store(false)
		require.NoError(t, f.SetUint64([]byte("CurrentTerm"), 2))
		storetest.RequireSameLogs(t, model, f)
		require.NoError(t, f.StoreLogs(storetest.Entries(6, 7, 2, 10)))
		require.NoError(t, model.StoreLogs(storetest.Entries(6, 7, 2, 10)))
		require.Equal(t, buffered, f.Log().Stats().Buffer.Path != "")
		require.NoError(t, f.Close())
		storetest.RequireSameLogs(t, model, storetest.Open(t, f.dir))
	}
}

func TestCallersGoOnThroughFaults(t *testing.T) {
	const last = 300
	f := newFaulty(t, false)
	var done atomic.Bool
	var others sync.WaitGroup
	others.Go(func() {
		for ; !done.Load(); runtime.Gosched() {
			index, err := f.LastIndex()
			assert.NoError(t, err)
			assert.NoError(t, f.GetLog(index, new(raft.Log)))
			if err := f.DeleteRange(0, index-2); err != nil {
				assert.ErrorIs(t, err, wal.ErrFailed)
			}
		}
	})
	others.Go(func() {
		for term := uint64(1); !done.Load(); term++ {
			if err := f.SetUint64([]byte("CurrentTerm"), term); err != nil {
				assert.ErrorIs(t, err, wal.ErrFailed)
				continue
			}
			got, err := f.GetUint64([]byte("CurrentTerm"))
			assert.NoError(t, err)
			assert.Equal(t, term, got)
		}
	})
	for _, entry := range storetest.Entries(6, last, 1, 10) {
		f.fails.Store(entry.Index%10 == 0)
		for err := f.StoreLog(entry); err != nil && assert.ErrorIs(t, err, wal.ErrFailed); err = f.StoreLog(entry) {
			f.fails.Store(false)
		}
	}
	done.Store(true)
	others.Wait()
	assert.EqualValues(t, last, storetest.Ends(t, f)[1])
}

func TestAFailedStoreReopensNoOtherLog(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not move a directory that is open")
	}
	for name, replace := range map[string]func(t *testing.T, dir, backup string){
		"deleted": func(t *testing.T, dir, _ string) { require.NoError(t, os.RemoveAll(dir)) },
		"restored": func(t *testing.T, dir, backup string) {
			require.NoError(t, os.RemoveAll(dir))
			require.NoError(t, os.CopyFS(dir, os.DirFS(backup)))
		},
		"copied over": func(t *testing.T, dir, backup string) {
			control, err := os.ReadFile(filepath.Join(backup, "control"))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(dir, "control"), control, 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, backup := newFaulty(t, false), filepath.Join(testenv.MemDir(t), "backup")
			require.NoError(t, f.Log().Backup(t.Context(), backup, nil))
			f.fails.Store(true)
			require.ErrorIs(t, f.StoreLogs(storetest.Entries(6, 6, 1, 10)), wal.ErrFailed)
			f.fails.Store(false)
			replace(t, f.dir, backup)
			before, _ := os.ReadFile(filepath.Join(f.dir, "control"))
			for range 2 {
				require.ErrorIs(t, f.SetUint64([]byte("CurrentTerm"), 2), wal.ErrReplaced)
			}
			after, _ := os.ReadFile(filepath.Join(f.dir, "control"))
			require.Equal(t, before, after)
		})
	}
}

func TestAVoteThatFailedIsNotRead(t *testing.T) {
	f := newFaulty(t, false)
	require.NoError(t, f.Set([]byte("LastVoteCand"), []byte("a")))
	f.fails.Store(true)
	for range 3 {
		require.ErrorIs(t, f.Set([]byte("LastVoteCand"), []byte("b")), wal.ErrFailed)
		storetest.RequireKeys(t, f, 0, "a") // raft grants a vote that it reads, and does not store it again
	}
}

func TestCloseDropsEntriesThatFailed(t *testing.T) {
	for _, buffered := range []bool{false, true} {
		f := newFaulty(t, buffered)
		f.fails.Store(true)
		require.ErrorIs(t, f.StoreLogs(storetest.Entries(6, 8, 1, 10)), wal.ErrFailed)
		f.fails.Store(false)
		assert.NoError(t, f.Close())
		require.Equal(t, [2]uint64{1, 5}, storetest.Ends(t, storetest.Open(t, f.dir)))
	}
}

func TestAStoreThatLostEntriesDoesNotGoOn(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not copy a file that is locked")
	}
	for _, pattern := range []string{"*.wal", "*"} {
		t.Run(pattern, func(t *testing.T) {
			f, older := newFaulty(t, false), map[string][]byte{}
			paths, err := filepath.Glob(filepath.Join(f.dir, pattern))
			require.NoError(t, err)
			for _, path := range paths {
				older[path], err = os.ReadFile(path)
				require.NoError(t, err)
			}
			require.NoError(t, f.StoreLogs(storetest.Entries(6, 7, 1, 10)))
			f.fails.Store(true)
			require.ErrorIs(t, f.StoreLogs(storetest.Entries(8, 8, 1, 10)), wal.ErrFailed)
			f.fails.Store(false)
			for path, content := range older {
				require.NoError(t, os.WriteFile(path, content, 0o600))
			}
			for range 2 {
				err := f.StoreLogs(storetest.Entries(8, 8, 1, 10))
				require.True(t, errors.Is(err, wal.ErrCorrupt) || errors.Is(err, wal.ErrReplaced), "got %v", err)
			}
		})
	}
}

// Raft panics if it cannot save its term, and the failure may be that of a flush long before.
func TestAFaultThatHasPassedFailsNoChange(t *testing.T) {
	root := testenv.MemDir(t)
	var fails atomic.Bool
	spyfs.Intercept(t, root, func(c spyfs.Call) error {
		if strings.HasSuffix(c.Op, "sync") && fails.Swap(false) {
			return syscall.EIO
		}
		return nil
	})
	var logged bytes.Buffer
	s, err := raftstore.Open(filepath.Join(root, "store"), &wal.Options{Method: walfile.Fdatasync, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	require.NoError(t, err)
	defer s.Close()
	for _, step := range history {
		fails.Store(true)
		require.NoError(t, step.do(s))
		got, err := describe(s)
		require.NoError(t, err)
		require.Equal(t, step.after, got)
	}
	require.NoError(t, s.Close())
	require.Contains(t, logged.String(), syscall.EIO.Error())
}

func TestNoSecondStoreOpensDuringAFault(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not lock a directory")
	}
	f := newFaulty(t, false)
	f.fails.Store(true)
	require.ErrorIs(t, f.StoreLogs(storetest.Entries(6, 6, 1, 10)), wal.ErrFailed)
	f.fails.Store(false)
	_, err := raftstore.Open(f.dir, nil)
	require.ErrorIs(t, err, wal.ErrLocked)
	require.NoError(t, f.StoreLogs(storetest.Entries(6, 7, 2, 10)))
	require.NoError(t, f.Close())
	require.EqualValues(t, 7, storetest.Ends(t, storetest.Open(t, f.dir))[1])
}
