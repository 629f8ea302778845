package writer

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"testing/synctest"

	"github.com/pmemkit/pmem/wal/internal/pool"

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

const (
	small = format.MinSegmentSize
	// Two thirds fit a small segment, and the second passes its middle.
	third = small / 3
)

// fixture is a new log on a simulated machine.
type fixture struct {
	*pool.Range
	tail    *tail
	control *store.Control
	catalog *segment.Catalog

	t       *testing.T
	machine *crashsim.Machine
	volume  string
	records map[uint64][]byte // the last that was written at each index
}

func newFixture(t *testing.T, volume string, method fileio.Method, size int64) *fixture {
	f := &fixture{t: t, machine: crashsim.Boot(crashsim.Empty(), 1), volume: volume, records: map[uint64][]byte{}}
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
	commits, err := medium.New(method, lock)
	require.NoError(t, err)
	f.Range = pool.New(catalog, controlFile, commits, pool.Config{File: fileio.Options{Method: method}, Mode: 0o600, Size: size})
	f.control, f.catalog = controlFile, catalog
	f.tail = &tail{medium: commits, segments: f.Range, catalog: catalog, control: controlFile, lock: lock}
	f.tail.restart()
	t.Cleanup(func() {
		_ = f.tail.close() // the test may have closed it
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

func (f *fixture) end() format.Position { return f.tail.encoder.Next }

// append commits one record as a queue would, and returns its position.
func (f *fixture) append(length int) format.Position {
	f.t.Helper()
	e, size := &f.tail.encoder, format.RecordSize(length)
	limit, err := f.tail.makeRoom(size)
	require.NoError(f.t, err)
	require.LessOrEqual(f.t, e.Next.Offset+size, limit)
	at, prefix := e.Next, 0
	if f.volume == crashsim.Disk {
		prefix = fileio.BlockPrefix(at.Offset)
	}
	data := bytes.Repeat([]byte{byte(at.Index), byte(e.Epoch)}, length)[:length]
	buf := e.Append(fileio.NewBuffer(prefix + int(size) + format.Line)[:prefix], at.Index, [][]byte{data}, 0)
	require.NoError(f.t, f.tail.medium.Commit(buf, at.Offset, e.Next))
	require.NoError(f.t, f.tail.publish(e.Next))
	f.records[at.Index] = data
	f.settle()
	return at
}

// appendUpTo appends until a record is in the given segment, and returns its position.
func (f *fixture) appendUpTo(sequence uint64) format.Position {
	for {
		if at := f.append(third); at.Segment >= sequence {
			return at
		}
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	require.NoError(f.t, err)
	f.settle()
}

// assertHolds checks that readers find exactly the records from first up to next.
func (f *fixture) assertHolds(first, next uint64) {
	f.t.Helper()
	v := f.catalog.View()
	gotFirst, gotNext := v.Bounds()
	require.Equal(f.t, []uint64{first, next}, []uint64{gotFirst, gotNext})
	for index := first; index < next; index++ {
		data, err := f.catalog.Read(v, index, nil)
		require.NoError(f.t, err)
		require.True(f.t, bytes.Equal(f.records[index], data), "record %d differs", index)
	}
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

// read returns the start of a file of the log on the given machine.
func (f *fixture) read(machine *crashsim.Machine, name string, n int) []byte {
	file, err := vfs.Open(machine.Path(f.volume, name), os.O_RDONLY, 0)
	require.NoError(f.t, err)
	defer file.Close()
	b := make([]byte, n)
	_, err = file.ReadAt(b, 0)
	require.NoError(f.t, err)
	return b
}

func (f *fixture) header(machine *crashsim.Machine, sequence uint64) format.SegmentHeader {
	h, err := format.ParseSegmentHeader(f.read(machine, f.control.State().Log.SegmentName(sequence), format.SegmentHeaderSize))
	require.NoError(f.t, err)
	return h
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

func (f *fixture) makeRoom(size int64) error {
	_, err := f.tail.makeRoom(size)
	return err
}

func (f *fixture) close() error { return errors.Join(f.tail.finish(), f.tail.close()) }
