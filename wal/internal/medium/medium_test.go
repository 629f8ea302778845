package medium

import (
	"bytes"
	"math"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

const tailSize = 16 << 10

// tailFixture is a Medium on a simulated machine.
type tailFixture struct {
	medium Medium
	inline bool

	t       *testing.T
	machine *crashsim.Machine
	method  fileio.Method
	volume  string
}

func newTailFixture(t *testing.T, method fileio.Method) *tailFixture {
	f := &tailFixture{t: t, machine: crashsim.Boot(crashsim.Empty(), 1), method: method, volume: crashsim.Disk}
	t.Cleanup(f.machine.Unmount)
	if method == fileio.PmemDrain {
		f.volume = crashsim.Pmem
	}
	dir, err := vfs.OpenDir(f.machine.Path(f.volume))
	require.NoError(t, err)
	lock, err := store.Acquire(dir, 0o600)
	require.NoError(t, err)
	f.medium, err = New(method, lock)
	require.NoError(t, err)
	f.inline = f.medium.MaxInline() > 0
	return f
}

func forEachMethod(t *testing.T, test func(*testing.T, *tailFixture)) {
	for method := fileio.Fsync; method <= fileio.PmemDrain; method++ {
		t.Run(method.String(), func(t *testing.T) {
			if vfs.Direct == 0 && (method == fileio.FsyncDirect || method == fileio.OpenDirect) {
				t.Skip("this system has no O_DIRECT")
			}
			test(t, newTailFixture(t, method))
		})
	}
}

// aim points the Medium at a new file of zeros.
func (f *tailFixture) aim(name string) *fileio.File {
	path := f.machine.Path(f.volume, name)
	raw, err := vfs.Open(path, os.O_RDWR|os.O_CREATE, 0o600)
	require.NoError(f.t, err)
	require.NoError(f.t, raw.Reserve(f.t.Context(), tailSize, true))
	require.NoError(f.t, raw.Sync())
	require.NoError(f.t, raw.Close())
	require.NoError(f.t, vfs.SyncDir(f.machine.Path(f.volume)))
	tail, err := fileio.Open(path, fileio.Options{Method: f.method})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = tail.Close() })
	f.medium.Aim(tail)
	return tail
}

// commit gives the Medium a block prefix of garbage, which must not reach the file.
func (f *tailFixture) commit(data []byte, offset int64) error {
	buf := data
	if !f.inline {
		prefix := bytes.Repeat([]byte{0xff}, fileio.BlockPrefix(offset))
		buf = append(append(fileio.NewBuffer(len(prefix)+len(data)), prefix...), data...)
	}
	return f.medium.Commit(buf, offset, format.Position{Offset: offset + int64(len(data))})
}

// assertSurvives checks what a file holds after several ways of losing power now.
func (f *tailFixture) assertSurvives(name string, want []byte) {
	f.t.Helper()
	for seed := range uint64(8) {
		rebooted := crashsim.Boot(f.machine.Kill().PowerLoss(seed), seed)
		defer rebooted.Unmount()
		file, err := vfs.Open(rebooted.Path(f.volume, name), os.O_RDONLY, 0)
		require.NoError(f.t, err)
		defer file.Close()
		got := make([]byte, tailSize)
		_, err = file.ReadAt(got, 0)
		require.NoError(f.t, err)
		require.True(f.t, bytes.Equal(want, got), "%s differs after power loss %d", name, seed)
	}
}

func TestCommitIsDurableAtItsOffset(t *testing.T) {
	forEachMethod(t, func(t *testing.T, f *tailFixture) {
		f.aim("tail")
		want, offset := make([]byte, tailSize), format.DataStart
		for i, size := range []int{64, 40, 5000, 8, tailSize - format.DataStart - 5112} {
			data := bytes.Repeat([]byte{byte(i + 1)}, size)
			require.NoError(t, f.commit(data, int64(offset)))
			offset += copy(want[offset:], data)
			f.assertSurvives("tail", want)
		}
	})
}

func TestAimMovesLaterCommits(t *testing.T) {
	forEachMethod(t, func(t *testing.T, f *tailFixture) {
		names := []string{"old tail", "new tail"}
		for _, name := range names {
			f.aim(name)
			require.NoError(t, f.commit([]byte(name), 0))
		}
		for _, name := range names {
			f.assertSurvives(name, append([]byte(name), make([]byte, tailSize-len(name))...))
		}
	})
}

func TestFailedWriteOrBarrierIsFinal(t *testing.T) {
	for _, op := range []crashsim.Op{crashsim.OpWrite, crashsim.OpFdatasync} {
		f := newTailFixture(t, fileio.Fdatasync)
		f.aim("tail")
		f.machine.Intercept(func(c crashsim.Call) crashsim.Outcome {
			if c.Op == op {
				return crashsim.FailIO
			}
			return crashsim.Proceed
		})
		assert.ErrorIs(t, f.commit([]byte("a record"), 0), syscall.EIO, op)
		f.machine.Intercept(nil)
		assert.ErrorIs(t, f.commit([]byte("a record"), 8), syscall.EIO, op)
	}
}

func TestOnlyPmemIsInlineAndEachCommitHasOneBarrier(t *testing.T) {
	forEachMethod(t, func(t *testing.T, f *tailFixture) {
		assert.Equal(t, f.method == fileio.PmemDrain, f.inline)
		f.aim("tail")
		var barriers []crashsim.Op
		f.machine.Intercept(func(c crashsim.Call) crashsim.Outcome {
			if c.Op.Barrier() && c.Op != crashsim.OpFlush {
				barriers = append(barriers, c.Op)
			}
			return crashsim.Proceed
		})
		require.NoError(t, f.commit(make([]byte, format.Line), format.DataStart))
		require.Len(t, barriers, 1)
		assert.Equal(t, f.inline, barriers[0] == crashsim.OpFence)
	})
}

func TestFramesGoToTheCurrentTail(t *testing.T) {
	f := newTailFixture(t, fileio.PmemDrain)
	for _, name := range []string{"old", "new"} {
		tail := f.aim(name)
		frames, _ := f.medium.Frames(format.DataStart, format.Line)
		assert.Same(t, tail.Mapping(), frames.mapping)
		assert.EqualValues(t, format.DataStart, frames.at)
	}
}

func TestCommitsNeedNoFlushAndNoRoom(t *testing.T) {
	forEachMethod(t, func(t *testing.T, f *tailFixture) {
		durable := format.Position{Segment: 2, Offset: 8192, Index: 7, Logical: 4096}
		assert.Equal(t, durable, f.medium.Flushed(durable))
		assert.NoError(t, f.medium.Flush(durable))
		assert.NoError(t, f.medium.Restart(format.End{Durable: durable}))
		limit, err := f.medium.Reserve(format.MaxBatchSize)
		assert.NoError(t, err)
		assert.Equal(t, int64(math.MaxInt64), limit)
	})
}
