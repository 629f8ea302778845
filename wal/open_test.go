package wal_test

import (
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestCreateAndReopen(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "parents", "are", "made")
	log, err := wal.Open(dir, nil)
	require.NoError(t, err)
	assert.True(t, log.Recovery().Created)
	requireRecords(t, log, nil)
	want := sampleRecords(100)
	appendAll(t, log, want)
	id := log.Stats().ID
	require.NoError(t, log.Close())

	log = openLog(t, dir, wal.Options{MustExist: true})
	recovery := log.Recovery()
	assert.False(t, recovery.Created)
	assert.True(t, recovery.Clean)
	assert.EqualValues(t, 101, recovery.Next)
	assert.Zero(t, recovery.DiscardedBytes)
	assert.Equal(t, id, log.Stats().ID)
	requireRecords(t, log, want)
}

func TestBadOptionsCreateNothing(t *testing.T) {
	for name, test := range map[string]struct {
		opts wal.Options
		want string
	}{
		"negative segment":      {wal.Options{SegmentSize: -1}, "SegmentSize"},
		"small segment":         {wal.Options{SegmentSize: smallSegment - 1}, "SegmentSize"},
		"huge segment":          {wal.Options{SegmentSize: math.MaxInt64}, "SegmentSize"},
		"negative record limit": {wal.Options{MaxRecordSize: -1}, "MaxRecordSize"},
		"huge record limit":     {wal.Options{MaxRecordSize: math.MaxInt}, "MaxRecordSize"},
		"negative cap":          {wal.Options{MaxSize: -1}, "MaxSize"},
		"negative delay":        {wal.Options{CommitDelay: -time.Second}, "CommitDelay"},
		"unknown method":        {wal.Options{Method: 99}, "99"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "log")
			assert.ErrorContains(t, openError(t, dir, test.opts), test.want)
			assert.NoDirExists(t, dir)
		})
	}
}

func TestFileWhereTheDirectoryShouldBe(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte("precious"), 0o600))
	for _, dir := range []string{file, filepath.Join(file, "log")} {
		for _, readOnly := range []bool{false, true} {
			assert.ErrorIs(t, openError(t, dir, wal.Options{ReadOnly: readOnly}), syscall.ENOTDIR)
		}
	}
	kept, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "precious", string(kept))
}

func TestMissingLogIsNotCreated(t *testing.T) {
	parent := t.TempDir()
	t.Chdir(parent)
	for _, dir := range []string{parent, filepath.Join(parent, "typo")} {
		for _, opts := range []wal.Options{{MustExist: true}, {ReadOnly: true}} {
			assert.ErrorIs(t, openError(t, dir, opts), fs.ErrNotExist)
		}
	}
	require.Error(t, openError(t, "", wal.Options{}), "an empty path is not the working directory")
	entries, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestSecondWriterInOneProcess(t *testing.T) {
	dir, want := t.TempDir(), sampleRecords(20)
	first := openLog(t, dir, wal.Options{})
	appendAll(t, first, want[:10])
	require.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrLocked)

	reader := openLog(t, dir, wal.Options{ReadOnly: true})
	requireRecords(t, reader, want[:10])
	_, err := reader.Append([]byte("refused"))
	require.ErrorIs(t, err, wal.ErrReadOnly)
	require.NoError(t, reader.Close())

	// Closing those other descriptors must not have dropped the lock.
	require.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrLocked)
	appendAll(t, first, want[10:])
	require.NoError(t, first.Close())
	requireRecords(t, openLog(t, dir, wal.Options{}), want)
}

// requireUsable checks that the log in dir holds want, and keeps what is added.
func requireUsable(t *testing.T, dir string, method walfile.Method, want [][]byte) {
	t.Helper()
	log := openLog(t, dir, wal.Options{Method: method, SegmentSize: smallSegment})
	requireRecords(t, log, want)
	more := [][]byte{[]byte("one more")}
	appendAll(t, log, more)
	require.NoError(t, log.Close())

	log = openLog(t, dir, wal.Options{ReadOnly: true})
	requireRecords(t, log, append(want[:len(want):len(want)], more...))
	require.NoError(t, log.Close())
}

func TestCreationStoppedAtEachSystemCall(t *testing.T) {
	for name, fails := range map[string]func(call, nth int64) bool{
		"that call fails": func(call, nth int64) bool { return call == nth },
		// With no clean-up possible, the files stay as a kill would leave them.
		"all later calls fail too": func(call, nth int64) bool { return call >= nth },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for method, force := range map[walfile.Method]string{walfile.Auto: "", walfile.Msync: "", walfile.PmemDrain: "1"} {
				t.Run(method.String(), func(t *testing.T) {
					if testenv.WithForce(t, force) {
						stopCreationAtEachCall(t, method, fails)
					}
				})
			}
		})
	}
}

func stopCreationAtEachCall(t *testing.T, method walfile.Method, fails func(call, nth int64) bool) {
	parent := testenv.MemDir(t)
	for nth := int64(1); ; nth++ {
		dir := filepath.Join(parent, fmt.Sprint("stopped-at-", nth))
		var calls atomic.Int64
		stop := spyfs.Intercept(t, parent, func(spyfs.Call) error {
			if fails(calls.Add(1), nth) {
				return syscall.EIO
			}
			return nil
		})
		log, err := wal.Open(dir, &wal.Options{Method: method, SegmentSize: smallSegment, Logger: quiet})
		if err == nil {
			_ = log.Close() // the failure may come here, or have been forgiven
		} else {
			require.ErrorIs(t, err, syscall.EIO, dir)
			require.ErrorContains(t, err, parent)
		}
		stop()

		requireUsable(t, dir, method, nil)
		log = openLog(t, dir, wal.Options{ReadOnly: true})
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		for _, entry := range entries {
			assert.Regexp(t, `^(control|lock|`+log.Stats().ID+`-\w+\.wal)$`, entry.Name(), "left in %s", dir)
		}
		require.NoError(t, log.Close())
		require.NoError(t, os.RemoveAll(dir))
		if calls.Load() < nth {
			require.Greater(t, nth, int64(10), "creation went around the seam")
			return
		}
	}
}

func TestCopiedLog(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the commands are GNU's")
	}
	parent, want := t.TempDir(), sampleRecords(100)
	writeLog(t, filepath.Join(parent, "log"), walfile.Auto, want)
	for _, script := range []string{
		`cp -r log/. "$1"`,
		`cp -r --sparse=always log/. "$1"`,
		`tar -C log -c . | tar -C "$1" -x`,
		`cp -r --sparse=always log sparse && tar -C sparse -cS . | tar -C "$1" -x`,
		`rsync -a log/ "$1"`,
		`rsync -a --sparse log/ "$1"`,
	} {
		t.Run(script, func(t *testing.T) {
			if _, err := exec.LookPath(strings.Fields(script)[0]); err != nil {
				testenv.SkipOutsideCI(t, err)
			}
			dir := t.TempDir()
			cmd := exec.Command("sh", "-c", script, "sh", dir)
			cmd.Dir = parent
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
			requireUsable(t, dir, walfile.Auto, want)
		})
	}
}

func TestMovedLog(t *testing.T) {
	t.Chdir(t.TempDir())
	dir, want := "log", sampleRecords(100)
	writeLog(t, dir, walfile.Auto, want)
	for _, name := range []string{"journal de l'été", "日本 [1] 100%s", "-x.wal"} {
		require.NoError(t, os.Rename(dir, name))
		dir = name
		requireUsable(t, "./"+dir+"/", walfile.Auto, want)
		want = append(want, []byte("one more"))
	}
}

func TestRelativePathOutlivesChdir(t *testing.T) {
	parent, want := t.TempDir(), sampleRecords(200)
	t.Chdir(parent)
	log := openLog(t, "log", wal.Options{SegmentSize: smallSegment})
	t.Chdir(t.TempDir())
	appendAll(t, log, want)
	requireRecords(t, log, want)
	require.NoError(t, log.Close())
	requireUsable(t, filepath.Join(parent, "log"), walfile.Auto, want)
}

func TestForcedPmemIsNotPowerSafe(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	dir := testenv.MemDir(t)
	for range 2 { // a new log, then an old one
		assert.ErrorIs(t, openError(t, dir, wal.Options{RequirePmem: true}), pmem.ErrNotPmem)

		var logged strings.Builder
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		appendAll(t, log, sampleRecords(100))
		stats := log.Stats()
		require.NoError(t, log.Close())
		assert.Equal(t, walfile.PmemDrain, stats.Method)
		assert.Equal(t, pmem.MediumForced, stats.Medium)
		assert.False(t, stats.PowerSafe)
		assert.Equal(t, 1, strings.Count(logged.String(), "level=WARN"), logged.String())
		assert.Contains(t, logged.String(), "not power-safe")
		assert.Contains(t, logged.String(), forceVar)
	}
}

// The temporary directory stands for any file system that refuses MAP_SYNC.
func TestOrdinaryFileSystemIsNotPmem(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	dir := t.TempDir()
	for range 2 { // a new log, then an old one
		assert.ErrorIs(t, openError(t, dir, wal.Options{RequirePmem: true}), pmem.ErrNotPmem)
		assert.ErrorContains(t, openError(t, dir, wal.Options{Method: walfile.PmemDrain}), "pmem_drain")

		var logged strings.Builder
		log := openLog(t, dir, wal.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		stats := log.Stats()
		require.NoError(t, log.Close())
		assert.Contains(t, []walfile.Method{walfile.OpenDirect, walfile.Fdatasync}, stats.Method)
		assert.Equal(t, pmem.MediumFile, stats.Medium)
		assert.Equal(t, !vfs.Volatile(os.TempDir()), stats.PowerSafe)
		assert.Empty(t, logged.String())
	}
}

// refuse fails every call of one kind under dir.
func refuse(t *testing.T, dir, refused string, cause error) {
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Op == refused {
			return cause
		}
		return nil
	})
}

func TestFileSystemRefusesDirectIO(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	dir, want := t.TempDir(), sampleRecords(100)
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Flag&vfs.Direct != 0 {
			return syscall.EINVAL
		}
		return nil
	})
	requireDirectFails := func() {
		for _, method := range []walfile.Method{walfile.FsyncDirect, walfile.OpenDirect} {
			err := openError(t, dir, wal.Options{Method: method})
			assert.ErrorIs(t, err, syscall.EINVAL)
			assert.ErrorContains(t, err, method.String())
		}
	}
	requireDirectFails()
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	assert.Equal(t, walfile.Fdatasync, log.Stats().Method)
	appendAll(t, log, want)
	require.NoError(t, log.Close())
	requireDirectFails()
	requireUsable(t, dir, walfile.Auto, want)
}

func TestFileSystemRefusesFallocate(t *testing.T) {
	onEachMedium(t, func(t *testing.T, dir string) {
		refuse(t, dir, "fallocate", syscall.EOPNOTSUPP)
		want := sampleRecords(100)
		writeLog(t, dir, walfile.Auto, want)
		requireUsable(t, dir, walfile.Msync, want)
	})
}
