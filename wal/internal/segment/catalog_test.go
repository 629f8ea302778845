package segment

import (
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

func newCatalog(t *testing.T, l *testlog.Log, end format.Position, source Source) *Catalog {
	dir, err := vfs.OpenDir(l.Dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	c := NewCatalog(dir, l.State, end, source)
	t.Cleanup(c.Close)
	return c
}

// filled returns a log with the same number of records in each segment.
func filled(t *testing.T, segments, records int) *testlog.Log {
	l := testlog.New(t, format.MinSegmentSize)
	l.Commit(records)
	for range segments - 1 {
		l.Rotate()
		l.Commit(records)
	}
	return l
}

func assertReads(t *testing.T, c *Catalog, index uint64) {
	t.Helper()
	data, err := c.Read(c.View(), index, nil)
	assert.NoError(t, err)
	assert.Equal(t, string(testlog.Data(index)), string(data))
}

func bounds(v *View) [2]uint64 {
	first, next := v.Bounds()
	return [2]uint64{first, next}
}

func TestViewKeepsItsRangeWhileItsEndMoves(t *testing.T) {
	l := filled(t, 2, 4)
	c := newCatalog(t, l, l.Start(2), Files)
	old := c.View()
	notifies := func(change func()) {
		synctest.Test(t, func(t *testing.T) {
			woken := startWaiters(t.Context(), c, c.View().End().Index)
			require.Empty(t, woken())
			change()
			assert.Len(t, woken(), 1)
		})
	}

	notifies(func() { c.Advance(l.Start(4)) })
	assert.Same(t, old, c.View())
	assert.Equal(t, End{1, l.Start(4).Offset, 4}, old.End())

	notifies(func() { c.Advance(l.End()) })
	assert.Equal(t, [2]uint64{1, 4}, bounds(old))
	assert.Equal(t, [2]uint64{1, 9}, bounds(c.View()))
	assert.EqualValues(t, 2*format.MinSegmentSize, c.DiskBytes())
	assertReads(t, c, 1)

	trimmed := *l.State
	trimmed.First = l.Start(6)
	notifies(func() { c.Trim(&trimmed) })
	assert.Equal(t, [2]uint64{6, 9}, bounds(c.View()))
	assert.Equal(t, []Info{{l.Path(2), format.MinSegmentSize, 6, 9, false}}, c.Segments(c.View()))
	assertReads(t, c, 6)
	_, err := c.Read(old, 1, nil)
	assert.ErrorIs(t, err, ErrStale)

	notifies(c.Close)
	_, err = c.Read(c.View(), 6, nil)
	assert.ErrorIs(t, err, fs.ErrClosed)
}

func TestNewEpochMakesOlderViewsStale(t *testing.T) {
	l := filled(t, 1, 8)
	c := newCatalog(t, l, l.End(), Files)
	old, cut := c.View(), *l.State
	assertReads(t, c, 8)
	cut.Epoch, cut.Checkpoint = 2, l.Start(4)
	c.Restart(&cut)
	assert.Equal(t, [2]uint64{1, 4}, bounds(c.View()))
	assertReads(t, c, 3)
	_, err := c.Read(old, 8, nil)
	assert.ErrorIs(t, err, ErrStale)
}

func TestDescriptorsAreBoundedAndAllClosed(t *testing.T) { synctest.Test(t, testDescriptors) }

func testDescriptors(t *testing.T) {
	const segments, documented = 50, 32
	l := filled(t, segments, 1)
	var open atomic.Int64
	spyfs.Intercept(t, l.Dir, func(c spyfs.Call) error {
		open.Add(map[string]int64{"open": 1, "close": -1}[c.Op])
		return nil
	})
	c := newCatalog(t, l, l.End(), Files)
	before := open.Load()
	var readers sync.WaitGroup
	for _, step := range []uint64{1, 3, 7, 11} { // each evicts the others' handles
		readers.Go(func() {
			for i := range uint64(segments) {
				assertReads(t, c, 1+i*step%segments)
			}
		})
	}
	readers.Wait()
	synctest.Wait() // an evicted file need not be closed by the reader that evicts it
	assert.EqualValues(t, documented, open.Load()-before)
	c.Close()
	assert.Equal(t, before, open.Load())
}

func TestIndexMakesAReadShortAndItsLossCostsNoRecord(t *testing.T) {
	l := filled(t, 3, 40)
	l.Damage(2, format.MinSegmentSize-1)
	source := new(stubSource)
	c := newCatalog(t, l, l.End(), source)
	assert.NotNil(t, c.SealedIndex(c.View(), 1))
	assert.Nil(t, c.SealedIndex(c.View(), 2))

	assertReads(t, c, 30)
	assert.Equal(t, []read{{1, l.Start(29).Offset, 4096}}, source.reads)

	for index := uint64(120); index > 0; index-- {
		assertReads(t, c, index)
	}
	source.reads = nil
	assertReads(t, c, 70)
	assert.Equal(t, []read{{2, l.Start(69).Offset, 4096}}, source.reads, "the first walk rebuilds the index")
}
