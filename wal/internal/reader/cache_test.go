package reader

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// committer returns a function that commits the next record to c, in epoch 1.
func committer(c *Cache) func(data []byte) {
	e := format.Encoder{Next: format.Position{Index: 1}, Epoch: 1, Index: format.NewIndex(64 << 20)}
	return func(data []byte) {
		start := e.Next.Offset
		buf := e.Append(make([]byte, 0, len(data)+2*format.Line), e.Next.Index, [][]byte{data}, format.Padded)
		c.AddCommit(buf, start, e.Next.Offset)
	}
}

func TestCommitsAreKeptOnlyWhileSomeoneReadsNearTheEnd(t *testing.T) {
	for _, length := range []int{1000, 10_000} { // the second fits no page
		c, data := NewCache(64<<10), make([]byte, length)
		commit := committer(c)
		c.NoteReader(100, length)
		commit(data)
		require.Nil(t, c.ring.Load())

		c.NoteReader(1, length)
		commit(data)
		require.True(t, c.WantsCommits())
		_, ok := c.GetWritten(1, 2, nil)
		assert.Equal(t, length == 1000, ok)
		for range 64 << 10 / length {
			commit(data)
		}
		assert.False(t, c.WantsCommits())
	}
}

func TestSizeIsABound(t *testing.T) {
	assert.False(t, NewCache(minCacheSize-1).Admits(1, 1))
	for _, size := range []int64{minCacheSize, minCacheSize + 1, 100_000, 8 << 20, 40<<20 - 1, MaxCacheSize} {
		g := geometryOf(size)
		total := int64(g.slotCount*slotSize + g.pageCount<<g.pageShift)
		assert.LessOrEqual(t, total, size)
		assert.Greater(t, total, size/10*9)
	}
}

func TestALittleReadingTakesLittleMemory(t *testing.T) {
	c := NewCache(8 << 20)
	for index := uint64(1); index <= 10; index++ {
		c.Load(1, index, make([]byte, 1024))
	}
	s, held := c.ring.Load(), 0
	for i := range s.slots {
		if s.slots[i].Load() != nil {
			held += blockSlots * slotSize
		}
	}
	for i := range s.pages {
		if p := s.pages[i].Load(); p != nil {
			held += len(p.bytes)
		}
	}
	assert.Equal(t, 20<<10, held)

	large := bytes.Repeat([]byte("x"), 2*firstPage)
	for _, c := range []*Cache{c, NewCache(8 << 20)} {
		c.Load(1, 11, large)
		data, _ := c.Get(1, 11, nil)
		assert.Equal(t, large, data)
	}
}

func TestOnlyTheSameIndexAndEpochHit(t *testing.T) {
	c := NewCache(minCacheSize)
	c.Load(2, 7, []byte("seven"))
	data, _ := c.Get(2, 7, nil)
	assert.Equal(t, "seven", string(data))
	for _, key := range [][2]uint64{{1, 7}, {3, 7}, {2, 7 + c.slotCount}, {2, 7 + c.slotCount<<tagBits}, {2, 0}} {
		_, ok := c.Get(key[0], key[1], nil)
		assert.False(t, ok, key)
	}
	_, ok := c.GetWritten(2, 7, nil)
	assert.False(t, ok, "the record's own epoch is not known")
}

func TestAStalledReaderKeepsItsBytesAndHoldsUpNobody(t *testing.T) {
	c := NewCache(64 << 10)
	commit := committer(c)
	c.NoteReader(0, 0)
	commit([]byte("first"))
	_, held := c.ring.Load().find(1, 1)
	for range 200 {
		c.NoteReader(0, 0)
		commit(bytes.Repeat([]byte{1}, 1000))
	}
	assert.Equal(t, "first", string(held))
	_, ok := c.Get(1, 1, nil)
	assert.False(t, ok)
	_, ok = c.Get(1, 201, nil)
	assert.True(t, ok)
}

func TestReleaseIsFinal(t *testing.T) {
	c := NewCache(minCacheSize)
	c.Load(1, 1, nil)
	c.Release()
	c.Load(1, 2, nil)
	assert.Nil(t, c.ring.Load())
}
