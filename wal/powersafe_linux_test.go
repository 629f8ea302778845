package wal_test

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// A forcedWrite opens a new file on forced pmem, and returns a call that durably puts p at the start of it.
type forcedWrite func(t *testing.T, path string) func(p []byte) error

func regionWrite(write func(r *pmem.Region, p []byte) error) forcedWrite {
	return func(t *testing.T, path string) func([]byte) error {
		r, err := pmem.Map(path, &pmem.Options{Size: 64 << 10})
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close() })
		require.Equal(t, pmem.MediumForced, r.Medium())
		return func(p []byte) error { return write(r, p) }
	}
}

func fileWrite(write func(f *walfile.File, p []byte) (int, error)) forcedWrite {
	return func(t *testing.T, path string) func([]byte) error {
		f, err := walfile.Create(path, 64<<10, nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = f.Close() })
		require.Equal(t, walfile.PmemDrain, f.Method())
		return func(p []byte) error { return onlyErr(write(f, p)) }
	}
}

func onlyErr(_ int, err error) error { return err }

var forcedWrites = map[string]forcedWrite{
	"WriteAt": regionWrite(func(r *pmem.Region, p []byte) error { return onlyErr(r.WriteAt(p, 0)) }),
	"WriteGather": regionWrite(func(r *pmem.Region, p []byte) error {
		return onlyErr(r.WriteGather([][]byte{p[:9], p[9:]}, 0))
	}),
	"Batch": regionWrite(func(r *pmem.Region, p []byte) error {
		return r.Batch(func(w io.WriterAt) error { return onlyErr(w.WriteAt(p, 0)) })
	}),
	"Persist": regionWrite(func(r *pmem.Region, p []byte) error { return r.Persist(0, int64(copy(r.Bytes(), p))) }),
	"PersistExtents": regionWrite(func(r *pmem.Region, p []byte) error {
		return r.PersistExtents(pmem.Extent{Off: 9, Len: int64(copy(r.Bytes(), p)) - 9}, pmem.Extent{Len: 9})
	}),
	"walfile WriteAt": fileWrite(func(f *walfile.File, p []byte) (int, error) { return f.WriteAt(p, 0) }),
	"walfile WriteGather": fileWrite(func(f *walfile.File, p []byte) (int, error) {
		return f.WriteGather([][]byte{p[:9], p[9:]}, 0)
	}),
}

func TestMountedDiskKeepsWhatForcedPmemAcknowledged(t *testing.T) {
	testenv.OnFileSystem(t, testenv.ForcedExt4, func(disk testenv.SmallDisk) {
		data, records := pattern("forced", 20_000), kilos(20) // too few to start on a second segment
		for name, open := range forcedWrites {
			require.NoError(t, open(t, disk.Path(name))(data))
		}
		require.NoError(t, forcedWord(t, disk.Path("word"))(nil))
		log := openLog(t, disk.Path("log"), wal.Options{})
		require.Equal(t, walfile.PmemDrain, log.Stats().Method)
		appendAll(t, log, records)

		// The buffer alone has these records, as its flushes are held.
		spy := spyfs.Mount(t, disk.Path("buffered"))
		buffered := openLog(t, disk.Path("buffered"), wal.Options{BufferPath: disk.Path("buffer"), BufferSize: 1 << 20})
		appendAll(t, buffered, records[:1])
		spy.Before(func(call spyfs.Call) error {
			if call.Op == "write" {
				<-t.Context().Done()
			}
			return nil
		})
		appendAll(t, buffered, records[1:])

		after := disk.AfterPowerLoss(t)
		for name := range forcedWrites {
			assert.True(t, bytes.HasPrefix(contentOf(t, after.Path(name)), data), name)
		}
		assert.Equal(t, "********", string(contentOf(t, after.Path("word"))[:8]))
		requireRecords(t, openLog(t, after.Path("log"), wal.Options{}), records)
		requireRecords(t, openLog(t, after.Path("buffered"), wal.Options{BufferPath: after.Path("buffer")}), records)
	})
}

var forcedWord = regionWrite(func(r *pmem.Region, _ []byte) error { return r.StoreUint64(0, 0x2a2a2a2a2a2a2a2a) })

// diskDir returns a temporary directory that is not in memory.
func diskDir(t *testing.T) string {
	dir := t.TempDir()
	if vfs.Volatile(dir) {
		t.Skip("TMPDIR is in memory")
	}
	return dir
}

func TestFailedSyncOfForcedPmemIsFinal(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for name, open := range forcedWrites {
		dir := diskDir(t)
		spy := spyfs.Mount(t, dir)
		write := open(t, filepath.Join(dir, "file"))
		spy.Fail(syscall.EIO, "msync")
		assert.ErrorIs(t, write(make([]byte, 5000)), syscall.EIO, name)
		spy.Before(nil)
		assert.ErrorIs(t, write(make([]byte, 5000)), syscall.EIO, name)
	}
}

func TestForcedPmemInMemoryIsNotSynced(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	dir := testenv.MemDir(t)
	spy := spyfs.Mount(t, dir)
	for name, open := range forcedWrites {
		write := open(t, filepath.Join(dir, name))
		spy.Take()
		require.NoError(t, write(make([]byte, 5000)))
		assert.Empty(t, spy.Take(), name)
	}
}

func TestForcedPmemOnADiskSharesCommits(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for _, buffered := range []bool{false, true} {
		root, opts := diskDir(t), wal.Options{}
		if buffered {
			opts.BufferPath, opts.BufferSize = filepath.Join(root, "buffer"), 1<<20
		}
		var held atomic.Bool
		release := make(chan struct{})
		spyfs.Intercept(t, root, func(call spyfs.Call) error {
			if call.Op == "msync" && held.Load() {
				<-release
			}
			return nil
		})
		log := openLog(t, filepath.Join(root, "log"), opts)
		appendNumbered(t, log, 1)
		held.Store(true)
		for range 10 {
			_, err := log.AppendAsync(nil)
			require.NoError(t, err)
		}
		require.EqualValues(t, 2, log.Stats().Next, "Stats must not wait for the sync")
		close(release)
		require.NoError(t, log.WaitDurable(t.Context(), 11))
		assert.LessOrEqual(t, log.Stats().Commits, uint64(3))
		assert.False(t, log.Stats().PowerSafe)
	}
}

// requireWarning checks that a new log's Open warns once, and gives the reason, or with none that it is power-safe.
func requireWarning(t *testing.T, dir string, opts wal.Options, reason string) {
	t.Helper()
	var logged strings.Builder
	opts.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	log := openLog(t, dir, opts)
	appendAll(t, log, kilos(3))
	assert.Equal(t, reason == "", log.Stats().PowerSafe)
	assert.Equal(t, reason == "", openLog(t, dir, wal.Options{ReadOnly: true}).Stats().PowerSafe)
	require.NoError(t, log.Close())
	assert.Equal(t, min(len(reason), 1), strings.Count(logged.String(), "level=WARN"), logged.String())
	assert.Contains(t, logged.String(), reason)
	require.NoError(t, os.RemoveAll(dir))
}

func TestOpenWarnsOfStorageInMemory(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	requireWarning(t, testenv.MemDir(t), wal.Options{}, "in memory")
	buffer := filepath.Join(testenv.MemDir(t), "buffer")
	requireWarning(t, diskDir(t), wal.Options{BufferPath: buffer, BufferSize: smallBuffer}, "under the buffer")
}

func TestMountedWithoutBarriers(t *testing.T) {
	testenv.OnFileSystem(t, testenv.NoBarrierExt4, func(disk testenv.SmallDisk) {
		requireWarning(t, disk.Path("log"), wal.Options{}, "nobarrier")
		sound := disk.AfterPowerLoss(t) // which is mounted with the defaults
		requireWarning(t, sound.Path("sound"), wal.Options{}, "")
		opts := wal.Options{BufferPath: disk.Path("buffer"), BufferSize: smallBuffer}
		requireWarning(t, sound.Path("sound"), opts, "under the buffer the mount option nobarrier")
	})
}
