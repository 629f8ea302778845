package crashsim

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// fixture is a machine with one durable, zeroed file of two pages.
type fixture struct {
	*Machine
	*vfs.File
	t      *testing.T
	volume string
}

func setUp(t *testing.T, volume string, flag int) fixture {
	m := Boot(Empty(), 1)
	t.Cleanup(m.Unmount)
	f, err := vfs.Open(m.Path(volume, "f"), os.O_RDWR|os.O_CREATE|flag, 0)
	require.NoError(t, err)
	require.NoError(t, f.Allocate(0, 2*pageSize))
	require.NoError(t, f.Sync())
	require.NoError(t, vfs.SyncDir(m.Path(volume)))
	return fixture{m, f, t, volume}
}

// filled returns n bytes of b, aligned for direct I/O.
func filled(b byte, n int) []byte {
	buf := bytes.Repeat([]byte{b}, n+pageSize)
	return buf[-uintptr(unsafe.Pointer(&buf[0]))%pageSize:][:n]
}

func (f fixture) put(b byte, off int64, n int) {
	_, err := f.WriteAt(filled(b, n), off)
	require.NoError(f.t, err)
}

func (f fixture) on(op Op, outcome Outcome) {
	f.Intercept(func(c Call) Outcome {
		if c.Op != op {
			return Proceed
		}
		op = ""
		return outcome
	})
}

// outcomes returns all the descriptions of the volume that many power losses yield.
func (f fixture) outcomes(describe func(s *State, dir *node) string) []string {
	seen, now := map[string]bool{}, f.Kill()
	for seed := range uint64(600) {
		s := now.PowerLoss(seed)
		seen[describe(s, s.Nodes[s.Nodes[rootID].Entries[f.volume]])] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

// at returns the outcomes of some bytes of the file, each as a digit.
func (f fixture) at(offsets ...int) []string {
	return f.outcomes(func(s *State, dir *node) (digits string) {
		for _, off := range offsets {
			digits += string('0' + s.Nodes[dir.Entries["f"]].Cache[off/pageSize].Data[off%pageSize])
		}
		return digits
	})
}

func (f fixture) names() []string {
	return f.outcomes(func(s *State, dir *node) string {
		names := slices.Sorted(maps.Keys(dir.Entries))
		if sub := s.Nodes[dir.Entries["sub"]]; sub != nil {
			names = append(names, slices.Sorted(maps.Keys(sub.Entries))...)
		}
		return strings.Join(names, " ")
	})
}

func TestSectorsAreWholeAndIndependent(t *testing.T) {
	for _, flag := range []int{0, vfs.Direct} {
		f := setUp(t, Disk, flag)
		f.put(1, 0, 1024)
		f.put(2, 0, 512)
		require.NoError(t, f.AwaitWriteback(0, 0))
		assert.Equal(t, []string{"000", "001", "110", "111", "220", "221"}, f.at(0, 511, 512))
		require.NoError(t, f.Datasync())
		assert.Equal(t, []string{"221"}, f.at(0, 511, 512))
	}
}

func TestDsyncCoversOnlyItsOwnWrite(t *testing.T) {
	f := setUp(t, Disk, vfs.Dsync)
	f.on(OpDsync, Drop)
	f.put(1, 0, 1)
	f.put(2, pageSize, 1)
	assert.Equal(t, []string{"02", "12"}, f.at(0, pageSize))
}

func TestFailedSyncLeavesCleanPages(t *testing.T) {
	f := setUp(t, Disk, 0)
	f.chance = newChance(3) // under which the failure loses some sectors
	f.put(1, 0, 2*pageSize)
	f.on(OpFsync, FailIO)
	require.ErrorIs(t, f.Sync(), syscall.EIO)
	require.NoError(t, f.Sync())
	got := make([]byte, 2*pageSize)
	_, err := f.ReadAt(got, 0)
	require.NoError(t, err)
	assert.Equal(t, filled(1, len(got)), got)

	require.NoError(t, f.DropCache(0, 0))
	_, err = f.ReadAt(got, 0)
	require.NoError(t, err)
	lost := bytes.IndexByte(got, 0)
	require.GreaterOrEqual(t, lost, 0)
	assert.Equal(t, []string{"0"}, f.at(lost))
	f.put(1, 0, 2*pageSize)
	require.NoError(t, f.Sync())
	assert.Equal(t, []string{"1"}, f.at(lost))
}

func TestPmemNeedsFlushAndFence(t *testing.T) {
	f := setUp(t, Pmem, 0)
	view, err := f.Mmap(pageSize, true, nil)
	require.NoError(t, err)
	require.True(t, view.IsPmem)
	copy(view.Data, filled(1, 128))
	torn := []string{"000", "001", "110", "111"}
	view.Hooks.Fence()
	assert.Equal(t, torn, f.at(0, 7, 8))
	view.Hooks.Flush(3, 1)
	assert.Equal(t, torn, f.at(0, 7, 8))
	view.Data[8] = 2
	view.Hooks.Stored(8, 1)
	view.Hooks.Fence()
	assert.Equal(t, []string{"1110", "1111", "1210", "1211"}, f.at(0, 8, 63, 64))
}

func TestPmemHasNoSectors(t *testing.T) {
	f := setUp(t, Pmem, 0)
	f.put(1, 0, 512)
	assert.Equal(t, []string{"00", "01", "10", "11"}, f.at(0, 8))
}

func TestMsyncCoversOnlyItsPages(t *testing.T) {
	f := setUp(t, Disk, 0)
	view, err := f.Mmap(2*pageSize, true, nil)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	copy(view.Data, filled(1, 2*pageSize))
	require.NoError(t, view.Msync(100, 1))
	assert.Equal(t, []string{"10", "11"}, f.at(0, pageSize))
}

func TestSizesNeedASync(t *testing.T) {
	f := setUp(t, Disk, 0)
	sizes := func() []string {
		return f.outcomes(func(s *State, dir *node) string { return strings.Repeat("p", pagesFor(s.Nodes[dir.Entries["f"]].Size)) })
	}
	f.put(1, 2*pageSize, 1)
	assert.Equal(t, []string{"pp", "ppp"}, sizes())
	require.NoError(t, f.Datasync())
	assert.Equal(t, []string{"ppp"}, sizes())
}

func TestNamesNeedASync(t *testing.T) {
	f := setUp(t, Disk, 0)
	require.NoError(t, vfs.Rename(f.Path(Disk, "f"), f.Path(Disk, "g")))
	require.NoError(t, f.Mkdir(f.Path(Disk, "sub"), 0))
	require.NoError(t, f.Sync())
	assert.Equal(t, []string{"f", "f sub", "g", "g sub"}, f.names())
	require.NoError(t, vfs.SyncDir(f.Path(Disk)))
	require.NoError(t, vfs.Rename(f.Path(Disk, "g"), f.Path(Disk, "sub", "h")))
	assert.Equal(t, []string{"g sub", "g sub h", "sub h"}, f.names())
	require.NoError(t, vfs.SyncDir(f.Path(Disk)))
	assert.Equal(t, []string{"sub h"}, f.names())
	assert.ErrorIs(t, vfs.Rename(f.Path(Disk, "sub", "h"), f.Path(Pmem, "h")), syscall.EXDEV)
}

func TestKillKeepsTheCacheAndDropsLocks(t *testing.T) {
	f := setUp(t, Disk, 0)
	f.put(1, 0, 1)
	lock := func(m *Machine) (*vfs.File, bool) {
		file, err := vfs.Open(m.Path(Disk, "f"), os.O_RDWR, 0)
		require.NoError(t, err)
		ok, err := file.TryLock(true)
		require.NoError(t, err)
		return file, ok
	}
	_, first := lock(f.Machine)
	_, second := lock(f.Machine)
	next := Boot(f.Kill(), 1)
	defer next.Unmount()
	file, third := lock(next)
	assert.Equal(t, []bool{true, false, true}, []bool{first, second, third})
	got := []byte{0}
	_, err := file.ReadAt(got, 0)
	require.NoError(t, err)
	assert.Equal(t, []byte{1}, got)
	assert.Equal(t, []string{"0", "1"}, fixture{next, file, t, Disk}.at(0))
}

func TestRejectedCalls(t *testing.T) {
	f := setUp(t, Disk, vfs.Direct)
	for _, bad := range []struct {
		p   []byte
		off int64
	}{{filled(1, 512), 1}, {filled(1, 511), 0}, {filled(1, 513)[1:], 0}} {
		_, err := f.WriteAt(bad.p, bad.off)
		assert.ErrorIs(t, err, syscall.EINVAL)
		_, err = f.ReadAt(bad.p, bad.off)
		assert.ErrorIs(t, err, syscall.EINVAL)
	}
	f.SetFree(Disk, pageSize)
	assert.ErrorIs(t, f.Allocate(0, 4*pageSize), syscall.ENOSPC)
	assert.NoError(t, f.Allocate(0, 3*pageSize))
}

func TestInjectedWrites(t *testing.T) {
	f := setUp(t, Disk, 0)
	h, err := f.OpenFile(f.Path(Disk, "f"), os.O_RDWR, 0)
	require.NoError(t, err)
	for outcome, want := range map[Outcome]error{Short: nil, Interrupt: syscall.EINTR, FailIO: syscall.EIO, FailFull: syscall.ENOSPC} {
		f.on(OpWrite, outcome)
		n, err := h.Pwrite(filled(1, 100), 0)
		assert.Equal(t, want, err)
		assert.Less(t, n, 100)
	}
}

func TestHashFollowsContent(t *testing.T) {
	f := setUp(t, Disk, 0)
	before := f.Kill()
	f.put(1, 0, 1)
	assert.NotEqual(t, before.Hash(""), f.Kill().Hash(""))
	assert.Equal(t, before.Hash("f"), f.Kill().Hash("f"))
	f.put(0, 0, 1)
	assert.Equal(t, before.Hash(""), f.Kill().Hash(""))
}
