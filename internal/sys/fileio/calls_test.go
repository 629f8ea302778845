package fileio

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
)

const syncFlags = vfs.Direct | vfs.Dsync | vfs.Sync

var systemCalls = map[Method]struct {
	flags       int
	write, sync []string
}{
	Fsync:        {0, []string{"write"}, []string{"fsync"}},
	Fdatasync:    {0, []string{"write"}, []string{"fdatasync"}},
	OpenSync:     {vfs.Sync, []string{"write"}, nil},
	OpenDatasync: {vfs.Dsync, []string{"write"}, nil},
	FsyncDirect:  {vfs.Direct, []string{"write"}, []string{"fsync"}},
	OpenDirect:   {vfs.Direct | vfs.Dsync, []string{"write"}, nil},
	Msync:        {0, nil, []string{"msync"}},
	PmemDrain:    {},
}

func TestEachMethodDoesWhatItsNameSays(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		want := systemCalls[m]
		f, spy := openWatched(t, 8*minBlock, Options{Method: m})
		assert.Equal(t, m == PmemDrain, f.Mapping() != nil)
		if m == PmemDrain && !vfs.Volatile(f.Name()) {
			want.write = []string{"msync"} // it is only forced
		}
		_, err := f.WriteGather([][]byte{noise(1, 100), noise(2, minBlock-100)}, minBlock)
		require.NoError(t, err)
		assert.Equal(t, want.write, spy.TakeOps())
		require.NoError(t, f.Sync())
		assert.Equal(t, want.sync, spy.TakeOps())
		require.NoError(t, f.Sync())
		assert.Empty(t, spy.Take(), "nothing is left to sync")

		require.NoError(t, f.Close())
		closes := spy.Take("close")
		require.Len(t, closes, 1, "one descriptor")
		assert.Equal(t, want.flags, closes[0].Flag&syncFlags)
	})
}

func TestMsyncCoversOnlyWhatWasWritten(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		const unit = 64 << 10
		f, spy := openWatched(t, 16*unit, Options{Method: m})
		for _, start := range []int64{8 * unit, 2 * unit} {
			write(t, f, noise(1, unit), start+2*unit)
			write(t, f, noise(1, unit), start)
			require.NoError(t, f.Sync())
			calls := spy.Take("msync")
			require.Len(t, calls, 1)
			assert.Equal(t, [2]int64{start, 3 * unit}, [2]int64{calls[0].Off, calls[0].N})
		}
	}, Msync)
}

func TestAppendsTakeOneCallEach(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		f, spy := openWatched(t, lookahead, Options{Method: m})
		p := noise(1, 1500)
		for i := range int64(20) {
			require.NoError(t, f.WriteTail(p, i*1500))
			require.Equal(t, []string{"write"}, spy.TakeOps())
		}
		assert.LessOrEqual(t, int64(cap(f.blocks.staging)+cap(f.blocks.window)), 3*f.blocks.block)
		for i := range int64(40) {
			write(t, f, p, (20+i)*1500)
		}
		assert.Len(t, spy.Take("read"), 1, "WriteAt reads ahead")
	}, FsyncDirect, OpenDirect)
}

func TestAppendsDoNotAllocate(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		f := open(t, newFile(t, make([]byte, 64<<10)), Options{Method: m})
		p, off := noise(1, 1000), int64(0)
		assert.Zero(t, testing.AllocsPerRun(30, func() {
			if f.WriteTail(p, off) != nil || f.Sync() != nil {
				t.Error("the append failed")
			}
			off += int64(len(p))
		}))
	})
}

func TestRaggedEndIsWrittenDurably(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		f, spy := openWatched(t, 64<<10+10, Options{Method: m})
		write(t, f, noise(1, 10), 64<<10)
		writes := spy.Take("write")
		require.Len(t, writes, 1)
		assert.Equal(t, systemCalls[m].flags&^vfs.Direct, writes[0].Flag&syncFlags)
		require.NoError(t, f.Sync())
		assert.Equal(t, systemCalls[m].sync, spy.TakeOps())
	}, FsyncDirect, OpenDirect)
}

func TestFailureIsFinal(t *testing.T) {
	for _, failing := range [][]string{{"write", "msync"}, {"fsync", "fdatasync"}} {
		methods := []Method{Fsync, Fdatasync, FsyncDirect}
		if failing[0] == "write" {
			methods = append(methods, OpenSync, OpenDatasync, OpenDirect, Msync)
		}
		t.Run(failing[0], func(t *testing.T) {
			eachMethod(t, func(t *testing.T, m Method) {
				f, spy := openWatched(t, minBlock, Options{Method: m})
				spy.Fail(syscall.EIO, failing...)
				_, err := f.WriteAt([]byte("a"), 0)
				if err == nil {
					err = f.Sync()
				}
				require.ErrorIs(t, err, syscall.EIO)

				spy.Before(nil)
				spy.Take()
				_, err = f.WriteGather([][]byte{{1}}, 0)
				for _, err := range []error{err, f.WriteTail([]byte("a"), 0), f.Sync()} {
					assert.ErrorIs(t, err, syscall.EIO)
					assert.ErrorContains(t, err, f.Name())
				}
				assert.Empty(t, spy.Take())
				_, err = f.ReadAt(make([]byte, 1), 0)
				assert.NoError(t, err)
			}, methods...)
		})
	}
}

func TestNoSyncSucceedsBesideAFailedOne(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		f, spy := openWatched(t, minBlock, Options{Method: m})
		write(t, f, []byte("a"), 0)
		var others sync.WaitGroup
		// Like the kernel, the spy reports the error once.
		spy.Before(func(spyfs.Call) error {
			spy.Before(nil)
			var started sync.WaitGroup
			for range 8 {
				started.Add(1)
				others.Go(func() {
					started.Done()
					assert.ErrorIs(t, f.Sync(), syscall.EIO)
				})
			}
			started.Wait()
			return syscall.EIO
		})
		assert.ErrorIs(t, f.Sync(), syscall.EIO)
		others.Wait()
	}, Fsync, Fdatasync, FsyncDirect, Msync)
}

func TestWorksAfterRename(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		want := noise(1, minBlock+9)
		f := open(t, newFile(t, make([]byte, len(want))), Options{Method: m})
		moved := filepath.Join(filepath.Dir(f.Name()), "moved")
		require.NoError(t, os.Rename(f.Name(), moved))
		f.SetName(moved)
		write(t, f, want, 0)
		require.NoError(t, f.Sync())
		requireContent(t, moved, want)
		assert.ErrorContains(t, f.WriteTail(want, 1), moved)
	}, Fdatasync, OpenDirect)
}
