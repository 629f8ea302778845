package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// fixture is a directory with a new control file.
type fixture struct {
	t    *testing.T
	spy  *spyfs.FS
	dir  *vfs.Dir
	path string // of the control file
}

func newFixture(t *testing.T) *fixture {
	path := t.TempDir()
	spy := spyfs.Mount(t, path)
	dir, err := vfs.OpenDir(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	x := &fixture{t: t, spy: spy, dir: dir, path: dir.Join(format.ControlName)}
	require.NoError(t, Create(x.dir, format.NewControl(format.LogID{1}, format.OwnedBy("")), 0o600))
	return x
}

func (x *fixture) open(writable bool) *Control {
	f, err := Open(x.dir, writable)
	require.NoError(x.t, err)
	x.t.Cleanup(func() { _ = f.Close() }) // the test may have closed it
	return f
}

func (x *fixture) overwrite(path string, offset int, b []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(x.t, err)
	_, err = file.WriteAt(b, int64(offset))
	require.NoError(x.t, err)
	require.NoError(x.t, file.Close())
}

func (x *fixture) tear(slot int) { x.overwrite(x.path, slot*format.SlotBlock+100, []byte("torn")) }

func nextEpoch(state *format.Control) { state.Epoch++ }

func TestCreateNeverReplacesAControlFile(t *testing.T) {
	x := newFixture(t)
	assert.Equal(t, []string{"write", "write", "write", "fsync", "rename"}, x.spy.TakeOps("write", "fsync", "rename"))
	assert.ErrorIs(t, Create(x.dir, format.NewControl(format.LogID{2}, format.OwnedBy("")), 0o600), fs.ErrExist)
	assert.Equal(t, format.NewControl(format.LogID{1}, format.OwnedBy("")), x.open(false).State())
	assert.NoFileExists(t, filepath.Join(filepath.Dir(x.path), format.NewControlName))
}

func TestEitherSlotStandsInForTheOther(t *testing.T) {
	for slot := range 2 {
		x := newFixture(t)
		require.NoError(t, x.open(true).Update(nextEpoch))
		assert.Nil(t, x.open(false).SlotDamage())

		x.tear(slot)
		f := x.open(true)
		assert.EqualValues(t, 2, f.State().Epoch, "the older state came back")
		require.NotNil(t, f.SlotDamage())
		assert.EqualValues(t, slot*format.SlotBlock, f.SlotDamage().Offset)

		// The only whole slot is synced first, and is overwritten last.
		x.spy.Take()
		require.NoError(t, f.Sync())
		require.NoError(t, f.Update(nextEpoch))
		calls := x.spy.Take("write", "fdatasync")
		require.Len(t, calls, 6)
		for i, written := range []int{1 - slot, slot, 1 - slot} {
			assert.EqualValues(t, written*format.SlotBlock, calls[2*i].Off)
			assert.Equal(t, "fdatasync", calls[2*i+1].Op)
		}
		assert.Nil(t, x.open(false).SlotDamage())
	}
}

func TestTwoTornSlotsAreDamage(t *testing.T) {
	x := newFixture(t)
	x.tear(0)
	x.tear(1)
	_, err := Open(x.dir, false)
	assert.ErrorIs(t, err, format.ErrCorrupt)
	assert.ErrorContains(t, err, x.path)
}

func TestLaterGenerationWinsInEitherSlot(t *testing.T) {
	for slot := range 2 {
		x, later := newFixture(t), format.NewControl(format.LogID{1}, format.OwnedBy(""))
		later.Generation++
		x.overwrite(x.path, slot*format.SlotBlock, later.Encode())
		assert.Equal(t, later, x.open(false).State())
	}
}

func TestFailedUpdateIsFinalAndLeavesAWholeState(t *testing.T) {
	// An update is a write and a sync of each slot, and its first write changes what Open finds.
	for failing, epoch := range []uint64{1, 2, 2, 2} {
		x := newFixture(t)
		f, seen := x.open(true), 0
		old := f.State()
		x.spy.Before(func(c spyfs.Call) error {
			if slices.Contains([]string{"write", "fdatasync"}, c.Op) {
				if seen++; seen == failing+1 {
					return syscall.EIO
				}
			}
			return nil
		})
		assert.ErrorIs(t, f.Update(nextEpoch), syscall.EIO)
		assert.ErrorIs(t, f.Update(nextEpoch), syscall.EIO)
		assert.ErrorIs(t, f.Sync(), syscall.EIO)
		assert.ErrorIs(t, f.Err(), syscall.EIO)
		assert.Equal(t, failing+1, seen, "it went on after the failure")
		assert.Same(t, old, f.State())
		assert.EqualValues(t, 1, old.Epoch)
		assert.Equal(t, epoch, x.open(false).State().Epoch)
	}
}

func TestFullDiskRefusesMetaAndHarmsNothing(t *testing.T) {
	x := newFixture(t)
	f, meta := x.open(true), map[string][]byte{"key": make([]byte, 2000)}
	larger := &format.Control{Meta: meta}
	require.NoError(t, f.Update(nextEpoch))
	x.spy.Fail(syscall.ENOSPC, "write")
	assert.ErrorIs(t, f.Reserve(larger), syscall.ENOSPC)
	x.spy.Before(nil)
	require.NoError(t, f.Reserve(larger))
	assert.Equal(t, f.State(), x.open(false).State())
	require.NoError(t, f.Update(func(state *format.Control) { state.Meta = meta }))
	assert.Equal(t, meta, x.open(false).State().Meta)
}

func TestReaderPicksUpAnUpdate(t *testing.T) {
	x := newFixture(t)
	writer, reader := x.open(true), x.open(false)
	old := reader.State()
	state, err := reader.Reload()
	require.NoError(t, err)
	assert.Same(t, old, state)
	assert.False(t, reader.Moved())

	require.NoError(t, writer.Update(nextEpoch))
	assert.True(t, reader.Moved())
	state, err = reader.Reload()
	require.NoError(t, err)
	assert.Equal(t, writer.State(), state)
	assert.False(t, reader.Moved())
}

func TestSlotsGrowPastOneBlock(t *testing.T) {
	x, path := newFixture(t), strings.Repeat("p", format.MaxPathSize)
	f := x.open(true)
	for _, size := range []int{format.MaxMetaSize - 5, 1} {
		require.NoError(t, f.Update(func(state *format.Control) {
			state.Meta, state.Buffer = map[string][]byte{"k": make([]byte, size)}, format.Binding{Path: path, Home: path}
			state.Lineage.Spans = make([]format.Span, 64)
		}))
		reader := x.open(false)
		assert.Equal(t, f.State(), reader.State())
		assert.False(t, reader.Uneven())
	}
}

func TestFullDiskShortensTheLineage(t *testing.T) {
	x := newFixture(t)
	f := x.open(true)
	x.spy.Before(func(c spyfs.Call) error {
		if c.Op == "write" && c.Off%format.SlotBlock != 0 {
			return syscall.ENOSPC
		}
		return nil
	})
	require.NoError(t, f.Update(func(state *format.Control) { state.Lineage.Spans = make([]format.Span, 64) }))
	assert.Len(t, x.open(false).State().Lineage.Spans, 9)
}
