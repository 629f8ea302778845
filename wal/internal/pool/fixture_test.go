package pool

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

const small = format.MinSegmentSize

// fixture is a new log on a simulated machine.
type fixture struct {
	*Range
	tail *Segment
	end  format.Position

	t       *testing.T
	machine *crashsim.Machine
	volume  string
}

func newFixture(t *testing.T, volume string, method fileio.Method, size int64) *fixture {
	f := &fixture{t: t, machine: crashsim.Boot(crashsim.Empty(), 1), volume: volume}
	t.Cleanup(f.machine.Unmount)
	dir, err := vfs.OpenDir(f.machine.Path(volume))
	require.NoError(t, err)
	state := format.NewControl(format.LogID{1}, format.OwnedBy(""))
	state.Clean = false
	lock, err := store.Acquire(dir, 0o600)
	require.NoError(t, err)
	require.NoError(t, store.Create(dir, state, 0o600))
	require.NoError(t, vfs.SyncDir(f.machine.Path(volume)))
	controlFile, err := store.Open(dir, true)
	require.NoError(t, err)
	catalog := segment.NewCatalog(dir, state, state.Checkpoint, segment.Files)
	flusher, err := medium.New(method, lock)
	require.NoError(t, err)
	f.Range = New(catalog, controlFile, flusher, Config{File: fileio.Options{Method: method}, Mode: 0o600, Size: size})
	f.end = state.First
	t.Cleanup(func() {
		f.SetAside(f.tail)
		assert.NoError(t, errors.Join(flusher.Close(), f.Close()))
		catalog.Close()
		assert.NoError(t, controlFile.Close())
		assert.NoError(t, lock.Close())
	})
	return f
}

// settle waits for the work in the background.
func (f *fixture) settle() {
	synctest.Wait()
	f.Sweep()
}

// onBothMedia runs test on logs whose segments grow to the given size.
func onBothMedia(t *testing.T, size int64, test func(*testing.T, *fixture)) {
	for volume, method := range map[string]fileio.Method{crashsim.Disk: fileio.Fdatasync, crashsim.Pmem: fileio.PmemDrain} {
		t.Run(volume, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, volume, method, size)) })
		})
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	require.NoError(f.t, err)
	f.settle()
}

// sizes has the size of each segment, by its sequence number.
type sizes = map[uint64]int64

// assertFiles checks the directory, and that its segments are the control file's range.
func (f *fixture) assertFiles(want sizes, wantFree int) {
	f.t.Helper()
	names, err := f.machine.ReadDir(f.machine.Path(f.volume))
	require.NoError(f.t, err)
	state, got, free := f.control.State(), sizes{}, 0
	for _, name := range names {
		if sequence, ok := state.Log.Sequence(name); ok {
			info, err := f.machine.Stat(f.machine.Path(f.volume, name))
			require.NoError(f.t, err)
			got[sequence] = info.Size()
			assert.True(f.t, state.First.Segment <= sequence && sequence <= state.LastSegment, "segment %d is outside the range", sequence)
		} else if state.Log.IsFree(name) {
			free++
		}
	}
	assert.Equal(f.t, want, got)
	assert.Len(f.t, got, int(state.LastSegment+1-state.First.Segment))
	assert.Equal(f.t, wantFree, free, "free files")
}

// fail makes every call of one kind fail with EIO.
func (f *fixture) fail(op crashsim.Op) {
	f.machine.Intercept(func(c crashsim.Call) crashsim.Outcome {
		if c.Op == op {
			return crashsim.FailIO
		}
		return crashsim.Proceed
	})
}

// advance moves the log's end to the start of a new segment of at least size bytes.
func (f *fixture) advance(size int64) {
	next, err := f.Next(size-2*format.DataStart, f.end, false)
	require.NoError(f.t, err)
	f.SetAside(f.tail)
	f.tail, f.end.Segment = next, next.Header.Sequence
	f.catalog.Advance(f.end)
	f.must(f.Use(next))
}

// fill advances by n small segments, and returns the new end.
func (f *fixture) fill(n uint64) format.Position {
	for last := f.end.Segment + n; f.end.Segment < last; {
		f.advance(small)
	}
	return f.end
}
