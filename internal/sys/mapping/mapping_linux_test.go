package mapping

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raw"
)

const testSize = 256 << 10

func onEachMedium(t *testing.T, test func(t *testing.T, f *vfs.File, want Medium)) {
	for _, force := range []string{"", "0", "1"} {
		t.Run("force="+force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			f, err := vfs.Open(filepath.Join(testenv.MemDir(t), "file"), os.O_RDWR|os.O_CREATE, 0o600)
			require.NoError(t, err)
			defer f.Close()
			want := File
			if force == "1" && cacheline.Supported() {
				want = Forced
			}
			test(t, f, want)
		})
	}
}

func mapAll(t *testing.T, f *vfs.File) *Mapping {
	t.Helper()
	require.NoError(t, f.Truncate(testSize))
	m, err := Map(f, testSize, true)
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestMapFollowsTheOpenFile(t *testing.T) {
	onEachMedium(t, func(t *testing.T, f *vfs.File, want Medium) {
		probed, err := Probe(f)
		require.NoError(t, err)
		assert.Equal(t, want, probed)
		require.NoError(t, f.Truncate(100))
		for _, size := range []int64{-1, 0, 101} {
			_, err = Map(f, size, true)
			assert.ErrorIs(t, err, syscall.EINVAL)
		}

		moved := f.Name() + ".moved"
		require.NoError(t, os.Rename(f.Name(), moved))
		m, err := Map(f, 10, true)
		require.NoError(t, err)
		require.NoError(t, f.Close())
		assert.Equal(t, want, m.Medium())
		assert.Len(t, m.Bytes(), 10)
		require.NoError(t, m.Prefault(3, 7))
		require.NoError(t, m.Write([]byte("hello"), 5))
		require.NoError(t, m.Msync(5, 5))
		require.NoError(t, m.Close())
		assert.ErrorIs(t, m.Close(), fs.ErrClosed)

		data, err := os.ReadFile(moved)
		require.NoError(t, err)
		assert.Len(t, data, 100)
		assert.Equal(t, "hello", string(data[5:10]))
	})
}

func TestFaultsAreErrors(t *testing.T) {
	onEachMedium(t, func(t *testing.T, f *vfs.File, _ Medium) {
		m := mapAll(t, f)
		const gone = testSize / 2
		require.NoError(t, f.Truncate(gone))
		for range 50 {
			for _, n := range []int{1, 64, 1000, 8192} {
				p := make([]byte, n)
				for _, err := range []error{
					m.ReadAt(p, gone), m.Copy(p, gone), m.Write(p, gone),
					m.WriteGather([][]byte{p, p}, gone-int64(n)), m.StoreUint64(gone, 1),
					m.WriteGather(slices.Repeat([][]byte{p}, 17), gone-16*int64(n)),
				} {
					require.ErrorIs(t, err, ErrFault)
					require.ErrorIs(t, err, syscall.EIO)
					require.ErrorContains(t, err, f.Name()+": at offset 13")
				}
			}
		}
		assert.ErrorContains(t, m.Write(m.Bytes()[gone:gone+64], 0), "at offset 13", "a fault in the source")
		if err := m.Prefault(gone, 1); err != nil { // an old kernel does nothing
			assert.ErrorIs(t, err, ErrFault)
		}
		assert.NoError(t, m.Write([]byte("what is left still works"), 0))
		assert.False(t, debug.SetPanicOnFault(false))
	})
}

func TestOtherPanicsPassThrough(t *testing.T) {
	onEachMedium(t, func(t *testing.T, f *vfs.File, _ Medium) {
		m := mapAll(t, f)
		assert.Panics(t, func() { _ = m.ReadAt(make([]byte, 2), testSize-1) })
		assert.False(t, debug.SetPanicOnFault(false))
	})
}

func TestWriteFromTheMappingItself(t *testing.T) {
	onEachMedium(t, func(t *testing.T, f *vfs.File, _ Medium) {
		m := mapAll(t, f)
		want := bytes.Repeat([]byte("0123456"), 1000)
		require.NoError(t, m.Write(want, 0))
		require.NoError(t, errors.Join(
			m.Write(m.Bytes()[:len(want)], 64),
			m.WriteGather([][]byte{m.Bytes()[64:][:len(want)]}, 131),
		))
		assert.Equal(t, want, m.Bytes()[131:][:len(want)])
	})
}

func TestWritableMappingsComeFromRaw(t *testing.T) {
	onEachMedium(t, func(t *testing.T, f *vfs.File, _ Medium) {
		require.NoError(t, f.Truncate(testSize))
		file, err := os.OpenFile(f.Name(), os.O_RDWR, 0)
		require.NoError(t, err)
		defer file.Close()
		r, err := mapRegion(file, 10, true)
		require.NoError(t, err)
		assert.Len(t, r.data, testSize, "only raw maps more than it is asked to")
		assert.NoError(t, raw.Unmap(r.data))
	})
}

func TestFileThatCannotBeOpenedAgainIsMapped(t *testing.T) {
	f, err := vfs.Open(filepath.Join(t.TempDir(), "file"), os.O_RDWR|os.O_CREATE, 0o400)
	require.NoError(t, err)
	defer f.Close()
	assert.NoError(t, mapAll(t, f).Write([]byte("hello"), 0))
}

func TestSimulatedFrameIsFlushedAndFenced(t *testing.T) {
	machine := crashsim.Boot(crashsim.Empty(), 1)
	defer machine.Unmount()
	f, err := vfs.Open(machine.Path(crashsim.Pmem, "file"), os.O_RDWR|os.O_CREATE, 0o600)
	require.NoError(t, err)
	defer f.Close()
	m := mapAll(t, f)
	require.True(t, m.TakesFrames())
	var ops []crashsim.Op
	machine.Intercept(func(c crashsim.Call) crashsim.Outcome {
		ops = append(ops, c.Op)
		return crashsim.Proceed
	})
	require.NoError(t, m.WriteFrame(new([cacheline.FrameHeader]byte), nil, 0, 0, false))
	require.NoError(t, m.WriteFrame(new([cacheline.FrameHeader]byte), []byte("hello"), 0, cacheline.Size, true))
	assert.Equal(t, []crashsim.Op{crashsim.OpFlush, crashsim.OpFlush, crashsim.OpFence}, ops)
	assert.Equal(t, "hello", string(m.Bytes()[cacheline.Size+cacheline.FrameHeader:][:5]))
}
