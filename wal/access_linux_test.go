package wal_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const serviceUser, otherUser, sharedGroup = 1234, 4321, 5678

func accessOf(t *testing.T, path string) string {
	info, err := os.Stat(path)
	require.NoError(t, err)
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777)
}

func eachFile(t *testing.T, root string, visit func(path string, isDir bool)) {
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			visit(path, entry.IsDir())
		}
		return err
	}))
}

// setAccess does as chown -R and chmod -R. An id of -1 stays as it is.
func setAccess(t *testing.T, root string, user, group int, mode fs.FileMode) {
	eachFile(t, root, func(path string, isDir bool) {
		require.NoError(t, os.Chown(path, user, group))
		if isDir {
			require.NoError(t, os.Chmod(path, mode|mode&0o444>>2))
		} else {
			require.NoError(t, os.Chmod(path, mode))
		}
	})
}

// requireAlike checks that all under root is as the log in dir and its control file are.
func requireAlike(t *testing.T, dir, root string) {
	t.Helper()
	want := map[bool]string{true: accessOf(t, dir), false: accessOf(t, filepath.Join(dir, "control"))}
	eachFile(t, root, func(path string, isDir bool) { assert.Equal(t, want[isDir], accessOf(t, path), path) })
}

// makeEveryKindOfFile takes a closed log through all that creates files, and checks those.
func makeEveryKindOfFile(t *testing.T, dir string) {
	buffer, backup, want := dir+".buffer", dir+".backup", accessOf(t, filepath.Join(dir, "control"))
	require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, BufferPath: buffer, BufferSize: smallBuffer})
	appendAll(t, log, kilos(150))
	require.NoError(t, log.Backup(t.Context(), backup, nil))
	appendAll(t, log, sampleRecords(100))
	require.NoError(t, log.Backup(t.Context(), backup, &wal.BackupOptions{Update: true}))
	require.NoError(t, log.Close())

	path, offset := placeOf(t, dir, kilo(100))
	xorByte(t, path, offset+100, 1)
	report, err := wal.Repair(t.Context(), dir, nil)
	require.NoError(t, err)
	require.DirExists(t, report.Kept)
	require.NoError(t, os.Remove(filepath.Join(dir, "control")))
	_, err = wal.Salvage(t.Context(), dir, nil, nil)
	require.NoError(t, err)

	require.Equal(t, want, accessOf(t, filepath.Join(dir, "control")))
	for _, root := range []string{dir, buffer, backup} {
		requireAlike(t, dir, root)
	}
}

func closedLog(t *testing.T) string {
	root := testenv.MemDir(t)
	require.NoError(t, os.Chmod(root, 0o777))
	dir := filepath.Join(root, "log")
	writeLog(t, dir, walfile.Auto, sampleRecords(3))
	return dir
}

func TestNewFilesGetTheModeOfControl(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	dir := closedLog(t)
	setAccess(t, dir, -1, -1, 0o640)
	makeEveryKindOfFile(t, dir)
}

func TestNewFilesFollowAChmodOfAnOpenLog(t *testing.T) {
	l := openLive(t, walfile.Fdatasync, 1)
	setAccess(t, l.dir, -1, -1, 0o644)
	appendNumbered(t, l.Log, 200)
	require.NoError(t, l.Close())
	requireAlike(t, l.dir, l.dir)
}

func TestReserveOfASetGetsTheModeOfControl(t *testing.T) {
	dir := testenv.MemDir(t)
	for range 2 {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "reserve")))
		setAccess(t, dir, -1, -1, 0o660)
		set, err := streams.Open(dir, &wal.Options{Logger: quiet})
		require.NoError(t, err)
		require.NoError(t, set.Close())
	}
	require.FileExists(t, filepath.Join(dir, "reserve"))
	requireAlike(t, dir, dir)
}

func TestBufferIsNarrowedToItsLog(t *testing.T) {
	for logMode, want := range map[fs.FileMode]string{0o600: " 600", 0o640: " 640", 0o666: " 644"} {
		dir := closedLog(t)
		setAccess(t, dir, -1, -1, logMode)
		buffer := dir + ".buffer"
		require.NoError(t, os.WriteFile(buffer, []byte("other data"), 0o600))
		require.NoError(t, os.Chmod(buffer, 0o644))
		require.ErrorIs(t, openError(t, dir, wal.Options{BufferPath: buffer}), fs.ErrExist)
		require.Contains(t, accessOf(t, buffer), " 644", "a file that is refused stays as it is")

		require.NoError(t, os.Truncate(buffer, 0))
		openLog(t, dir, wal.Options{BufferPath: buffer, BufferSize: smallBuffer})
		assert.Contains(t, accessOf(t, buffer), want)
	}
}

// asRoot skips the test for anyone else.
func asRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act for other users; ci/test runs this as root")
	}
}

// asUser runs work as a user, whose own group has the same number.
func asUser(t *testing.T, user int, groups []int, work func()) {
	old, err := syscall.Getgroups()
	require.NoError(t, err)
	require.NoError(t, syscall.Setgroups(groups))
	require.NoError(t, syscall.Setegid(user))
	require.NoError(t, syscall.Seteuid(user))
	defer func() {
		require.NoError(t, syscall.Seteuid(0))
		require.NoError(t, syscall.Setegid(0))
		require.NoError(t, syscall.Setgroups(old))
	}()
	work()
}

// withoutChown runs work on a thread that lacks CAP_CHOWN.
func withoutChown(t *testing.T, work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	require.NoError(t, unix.Capget(&header, &all[0]))
	fewer := all
	fewer[0].Effective &^= 1 << unix.CAP_CHOWN
	require.NoError(t, unix.Capset(&header, &fewer[0]))
	defer func() { require.NoError(t, unix.Capset(&header, &all[0])) }()
	work()
}

func TestUsersKeepALogThatRootWrites(t *testing.T) {
	asRoot(t)
	dir := closedLog(t)
	setAccess(t, dir, serviceUser, sharedGroup, 0o640)
	makeEveryKindOfFile(t, dir)

	// On a volume that a group shares, the directories are root's.
	volume := dir + ".volume"
	require.NoError(t, os.Mkdir(volume, 0o755))
	require.NoError(t, os.Chown(dir, 0, sharedGroup))
	require.NoError(t, os.Chmod(dir, 0o775|fs.ModeSetgid))
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	appendAll(t, log, kilos(150))
	require.NoError(t, log.Backup(t.Context(), volume, nil))
	require.NoError(t, log.Close())
	asUser(t, serviceUser, []int{sharedGroup}, func() {
		for _, dir := range []string{dir, volume} {
			writeLog(t, dir, walfile.Auto, kilos(150))
			requireFlawless(t, dir)
		}
	})
}

func TestUsersOfAGroupShareALog(t *testing.T) {
	asRoot(t)
	dir := closedLog(t)
	setAccess(t, dir, serviceUser, sharedGroup, 0o660)
	for _, user := range []int{otherUser, serviceUser} {
		asUser(t, user, []int{sharedGroup}, func() {
			writeLog(t, dir, walfile.Auto, kilos(150))
			requireFlawless(t, dir)
		})
	}
}

func TestUsersAreNotLockedOut(t *testing.T) {
	asRoot(t)
	dir := closedLog(t)
	setAccess(t, dir, serviceUser, sharedGroup, 0o640)
	require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	before := contentsByPath(t, dir)
	withoutChown(t, func() {
		for _, mode := range []fs.FileMode{0, 0o640} {
			err := openError(t, dir, wal.Options{Mode: mode})
			assert.ErrorIs(t, err, fs.ErrPermission)
			assert.ErrorContains(t, err, "lock out user 1234")
		}
		reader := openLog(t, dir, wal.Options{ReadOnly: true})
		assert.ErrorIs(t, reader.Backup(t.Context(), dir+".backup", nil), fs.ErrPermission)
		requireFlawless(t, dir)
	})
	asUser(t, serviceUser, nil, func() {
		assert.ErrorContains(t, openError(t, dir, wal.Options{}), "lock out group 5678")
	})
	requireSameFiles(t, before, dir)
	beside, err := filepath.Glob(dir + ".*")
	require.NoError(t, err)
	require.Empty(t, beside)

	// The copy of a user who is not in the group is their own, and their group gains nothing.
	asUser(t, serviceUser, nil, func() {
		require.NoError(t, openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), dir+".backup", nil))
		assert.Equal(t, "1234:1234 600", accessOf(t, dir+".backup/control"))
		require.NoError(t, openLog(t, dir, wal.Options{Mode: 0o600}).Close())
	})
}

func TestUsersBufferThatCannotBeNarrowedIsRefused(t *testing.T) {
	asRoot(t)
	dir := closedLog(t)
	setAccess(t, dir, serviceUser, sharedGroup, 0o640)
	opts := wal.Options{BufferPath: dir + ".buffer", BufferSize: smallBuffer}
	require.NoError(t, os.WriteFile(opts.BufferPath, nil, 0o600))
	setAccess(t, opts.BufferPath, 0, 0, 0o666)
	asUser(t, serviceUser, []int{sharedGroup}, func() { assert.ErrorIs(t, openError(t, dir, opts), fs.ErrPermission) })
	setAccess(t, opts.BufferPath, otherUser, 0, 0o600)
	assert.ErrorIs(t, openError(t, dir, opts), fs.ErrPermission)
	assert.Empty(t, contentOf(t, opts.BufferPath))

	setAccess(t, opts.BufferPath, serviceUser, serviceUser, 0o664)
	asUser(t, serviceUser, []int{sharedGroup}, func() { require.NoError(t, openLog(t, dir, opts).Close()) })
	assert.Equal(t, "1234:5678 640", accessOf(t, opts.BufferPath), "the log's readers can still read it")
}

// A node for the null device stands in for a DAX device.
func TestUsersDeviceIsRefusedAndNotNarrowed(t *testing.T) {
	asRoot(t)
	node := filepath.Join(t.TempDir(), "device")
	if err := unix.Mknod(node, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))); err != nil {
		testenv.SkipOutsideCI(t, err)
	}
	file, err := os.Open(node)
	require.NoError(t, err)
	defer file.Close()
	dir, err := vfs.OpenDir(closedLog(t))
	require.NoError(t, err)
	defer dir.Close()
	dir.Imitate(dir.Join("control"), true)
	require.NoError(t, dir.Narrow(vfs.FromOS(file), 0))
	require.NoError(t, os.Chmod(node, 0o660))
	require.ErrorIs(t, dir.Narrow(vfs.FromOS(file), 0), fs.ErrPermission)
	assert.Equal(t, "0:0 660", accessOf(t, node))
}

func TestABackupsMissingParentsCanBePassedThrough(t *testing.T) {
	root := testenv.MemDir(t)
	log := openLog(t, filepath.Join(root, "log"), wal.Options{})
	defer syscall.Umask(syscall.Umask(0o022))
	require.NoError(t, log.Backup(t.Context(), filepath.Join(root, "parent", "copy"), nil))
	for path, want := range map[string]fs.FileMode{"parent": 0o711, "parent/copy": 0o700} {
		info, err := os.Stat(filepath.Join(root, path))
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), path)
	}
}
