package vfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOpenRefusesWhatIsNotAFile(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	require.NoError(t, unix.Mkfifo(fifo, 0o600))
	for _, path := range []string{dir, fifo, os.DevNull} {
		for _, flag := range []int{os.O_RDONLY, os.O_WRONLY, os.O_RDWR} {
			_, err := Open(path, flag, 0)
			assert.ErrorContains(t, err, path)
		}
	}
	_, err := ReadDir(fifo)
	assert.ErrorIs(t, err, unix.ENOTDIR)
	assert.ErrorIs(t, SyncDir(fifo), unix.ENOTDIR)
}

func TestFlagsReachTheKernel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for flag, want := range map[int]int{0: 0, Dsync: unix.O_DSYNC, Sync: unix.O_SYNC, Direct: unix.O_DIRECT} {
		f, err := Open(path, os.O_RDWR|os.O_CREATE|flag, 0o600)
		if flag == Direct && err != nil {
			assert.ErrorIs(t, err, unix.EINVAL, "a file system may refuse O_DIRECT")
			continue
		}
		require.NoError(t, err)
		got, err := unix.FcntlInt(f.handle.(*osHandle).file.Fd(), unix.F_GETFL, 0)
		require.NoError(t, err)
		assert.Equal(t, want, got&(unix.O_SYNC|unix.O_DIRECT|unix.O_NONBLOCK))
		require.NoError(t, f.Close())
	}
}

func TestCloseUnlocksASharedDescriptor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for range 2 {
		f, err := Open(path, os.O_RDWR|os.O_CREATE, 0o600)
		require.NoError(t, err)
		ok, err := f.TryLock(true)
		require.NoError(t, err)
		assert.True(t, ok)
		childsCopy, err := unix.Dup(f.handle.(*osHandle).fd)
		require.NoError(t, err)
		defer unix.Close(childsCopy)
		require.NoError(t, f.Close())
	}
}

func TestGatherBeyondFourGiB(t *testing.T) {
	f, err := Open(filepath.Join(t.TempDir(), "file"), os.O_RDWR|os.O_CREATE, 0o600)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteGather([][]byte{{1}, {2}}, 5<<30)
	require.NoError(t, err)
	size, err := f.Size()
	require.NoError(t, err)
	assert.Equal(t, int64(5<<30+2), size)
}

func TestRenameByLink(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("file", nil, 0o600))
	require.NoError(t, os.Mkdir("dir", 0o700))
	assert.ErrorIs(t, osFS{}.renameByLink("file", "dir"), fs.ErrExist)
	require.NoError(t, osFS{}.renameByLink("file", "file2"))
	require.NoError(t, osFS{}.renameByLink("dir", "dir2"))
	names, err := ReadDir(".")
	require.NoError(t, err)
	assert.Equal(t, []string{"dir2", "file2"}, names)
}

func TestStandInKeepsAlignment(t *testing.T) {
	buf := []byte("a copy that starts at any address")
	for i := range buf {
		standIn := (&File{direct: true}).standIn(buf[i:], new([]byte))
		assert.Len(t, standIn, len(buf[i:]))
		assert.Equal(t, address(buf[i:])%defaultDirectAlign, address(standIn)%defaultDirectAlign)
	}
}
