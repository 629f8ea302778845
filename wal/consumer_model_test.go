package wal_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// modelConsumer is a consumer as a set of indexes.
type modelConsumer struct {
	done     map[uint64]bool // acknowledged or lost
	lost     uint64
	voidFrom uint64 // where acknowledgements begin to be refused, or 0
}

func (c *modelConsumer) pass(first, next uint64) {
	for index := first; index < next; index++ {
		if !c.done[index] {
			c.done[index] = true
			c.lost++
		}
	}
}

func (c *modelConsumer) cut(next uint64) {
	maps.DeleteFunc(c.done, func(index uint64, _ bool) bool { return index >= next })
	if c.voidFrom == 0 || next < c.voidFrom {
		c.voidFrom = next
	}
}

// queueModel is a log with consumers, and what it should hold. It runs in a bubble, where timers ring only while it
// sleeps.
type queueModel struct {
	test        *testing.T
	dir         string
	options     wal.Options
	log         *wal.Log
	first, next uint64
	records     map[uint64][]byte // an index without one is a gap
	consumers   map[string]*modelConsumer
	serial      int
	keyed       bool
}

func (m *queueModel) open(t *rapid.T) {
	m.options = wal.Options{SegmentSize: smallSegment, Logger: quiet, DropConsumed: rapid.Bool().Draw(t, "DropConsumed")}
	m.options = withPacking(m.options, rapid.IntRange(0, packings-1).Draw(t, "packing"), m.keyed)
	switch rapid.IntRange(0, 3).Draw(t, "retention") {
	case 2:
		m.options.MaxSize, m.options.DropOldest = 100<<10, true
	case 3:
		m.options.MaxAge = 3 * time.Second
	}
	var err error
	m.log, err = wal.Open(m.dir, &m.options)
	require.NoError(t, err)
	for _, c := range m.consumers {
		c.voidFrom = 0
	}
}

func (m *queueModel) close(t *rapid.T) {
	require.NoError(t, m.log.Close())
	stored, err := wal.Open(m.dir, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	defer stored.Close()
	m.compare(t, stored)
}

// stats describes the consumers of a log that ends at end.
func (m *queueModel) stats(end uint64) (all []wal.ConsumerStats) {
	for _, name := range slices.Sorted(maps.Keys(m.consumers)) {
		s := wal.ConsumerStats{Name: name, Next: end, Lost: m.consumers[name].lost}
		for index := m.first; index < end; index++ {
			if !m.consumers[name].done[index] {
				s.Next, s.Pending = min(s.Next, index), s.Pending+1
			}
		}
		all = append(all, s)
	}
	return all
}

func (m *queueModel) slowest() uint64 {
	next := m.next
	for _, s := range m.stats(m.next) {
		next = min(next, s.Next)
	}
	return next
}

func (m *queueModel) startAt(first uint64) {
	for _, c := range m.consumers {
		c.pass(m.first, first)
	}
	m.first = first
}

func (m *queueModel) endAt(next uint64) {
	maps.DeleteFunc(m.records, func(index uint64, _ []byte) bool { return index >= next })
	for _, c := range m.consumers {
		c.cut(next)
	}
	m.next = next
}

// compare first follows what the retention policy was free to drop.
func (m *queueModel) compare(t *rapid.T, log *wal.Log) {
	synctest.Wait()
	s, limit := log.Stats(), m.first
	switch {
	case m.options.DropOldest || m.options.MaxAge > 0:
		limit = m.next
	case m.options.DropConsumed && len(m.consumers) > 0:
		limit = m.slowest()
	}
	require.GreaterOrEqual(t, s.First, m.first)
	require.LessOrEqual(t, s.First, limit)
	m.startAt(s.First)
	require.Equal(t, m.next, s.Next)
	require.Equal(t, m.stats(m.next), s.Consumers)
}

func (m *queueModel) Check(t *rapid.T) { m.compare(t, m.log) }

func (m *queueModel) drawIndex(t *rapid.T) uint64 {
	return m.next - rapid.Uint64Range(0, m.next-m.first).Draw(t, "before the end")
}

func (m *queueModel) drawConsumer(t *rapid.T) (*wal.Consumer, *modelConsumer) {
	name := rapid.SampledFrom([]string{"b", "a", "c"}).Draw(t, "consumer")
	c, err := m.log.Consumer(name)
	require.NoError(t, err)
	if m.consumers[name] == nil {
		m.consumers[name] = &modelConsumer{done: map[uint64]bool{}}
	}
	return c, m.consumers[name]
}

func (m *queueModel) Append(t *rapid.T) {
	for range rapid.IntRange(3, 30).Draw(t, "records") {
		m.serial++
		m.records[m.next] = pattern(fmt.Sprintf("<%d>", m.serial), 20+m.serial*617%9000)
		copy(m.records[m.next][12:], noise(m.serial, len(m.records[m.next])/2))
		appendCall := m.log.AppendAsync // which lets records share a pack
		if m.serial%7 == 0 {
			appendCall = m.log.Append
		}
		_, err := appendCall(m.records[m.next])
		require.NoError(t, err)
		m.next++
	}
	require.NoError(t, m.log.WaitDurable(context.Background(), m.next-1))
}

func (m *queueModel) Ack(t *rapid.T) {
	c, want := m.drawConsumer(t)
	indexes := rapid.SliceOfN(rapid.Uint64Range(max(m.first-1, 1), m.next), 1, 8).Draw(t, "indexes")
	for call := range slices.Chunk(indexes, 2) {
		err, highest := c.Ack(call...), slices.Max(call)
		switch {
		case want.voidFrom != 0 && highest >= want.voidFrom:
			require.Error(t, err)
		case highest == m.next:
			require.ErrorIs(t, err, wal.ErrNotFound)
		default:
			require.NoError(t, err)
			want.done[call[0]], want.done[call[len(call)-1]] = true, true
		}
	}
}

func (m *queueModel) Follow(t *rapid.T) {
	c, want := m.drawConsumer(t)
	ctx, cancel := context.WithTimeout(context.Background(), time.Microsecond)
	defer cancel()
	index, left := m.first, rapid.IntRange(1, 40).Draw(t, "at most")
	for r, err := range c.Follow(ctx) {
		for ; index < m.next && (want.done[index] || m.records[index] == nil); index++ {
			want.pass(index, index+1)
		}
		if index == m.next {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return
		}
		require.NoError(t, err)
		require.Equal(t, wal.Record{Index: index, Data: m.records[index]}, r)
		if want.voidFrom != 0 {
			want.voidFrom = max(want.voidFrom, index+1)
		}
		// Also one that is still to come, which must then be left out.
		for _, acked := range []uint64{index, index + 2} {
			if acked < m.next && (acked == index || want.voidFrom == 0) && rapid.Bool().Draw(t, "ack") {
				require.NoError(t, c.Ack(acked))
				want.done[acked] = true
			}
		}
		index, left = index+1, left-1
		if left == 0 {
			return
		}
	}
	t.Fatal("Follow ended without an error")
}

func (m *queueModel) Seek(t *rapid.T) {
	c, want := m.drawConsumer(t)
	to := m.drawIndex(t)
	require.NoError(t, c.Seek(to))
	want.done, want.voidFrom = map[uint64]bool{}, to
	for index := m.first; index < to; index++ {
		want.done[index] = true
	}
}

func (m *queueModel) Remove(t *rapid.T) {
	if m.consumers["c"] == nil {
		require.ErrorIs(t, m.log.RemoveConsumer("c"), wal.ErrNotFound)
		return
	}
	require.NoError(t, m.log.RemoveConsumer("c"))
	delete(m.consumers, "c")
}

func (m *queueModel) Wait(t *rapid.T) {
	consumed := m.slowest()
	time.Sleep(2 * time.Second)
	synctest.Wait()
	if m.options.DropConsumed && len(m.consumers) > 0 {
		require.GreaterOrEqual(t, m.log.Stats().First, consumed)
	}
}

func (m *queueModel) TruncateFront(t *rapid.T) {
	first := m.drawIndex(t)
	if first > m.slowest() {
		require.ErrorIs(t, m.log.TruncateFront(first), wal.ErrUnconsumed)
		return
	}
	require.NoError(t, m.log.TruncateFront(first))
	m.startAt(first)
}

func (m *queueModel) TruncateBack(t *rapid.T) {
	next := m.drawIndex(t)
	require.NoError(t, m.log.TruncateBack(next))
	if next < m.next {
		m.endAt(next)
	}
}

func (m *queueModel) Skip(t *rapid.T) {
	m.next += rapid.Uint64Range(0, 5).Draw(t, "gap")
	require.NoError(t, m.log.Skip(m.next))
}

func (m *queueModel) Reset(t *rapid.T) {
	next := rapid.Uint64Range(1, m.next+5).Draw(t, "next")
	require.NoError(t, m.log.Reset(next))
	if m.first == next && m.next == next {
		return
	}
	m.startAt(m.next)
	m.endAt(0)
	m.first, m.next = next, next
	for _, c := range m.consumers {
		c.voidFrom = next
	}
}

func (m *queueModel) Reopen(t *rapid.T) {
	m.close(t)
	m.open(t)
}

func (m *queueModel) Mend(t *rapid.T) {
	m.close(t)
	defer m.open(t)
	index := m.drawIndex(t)
	if m.records[index] == nil {
		return
	}
	unit := unitOf(unitsIn(m.test, segmentPaths(m.test, m.dir)), index, m.records[index])
	xorByte(m.test, unit.path, unit.from+40, 1)
	if rapid.Bool().Draw(t, "repair") {
		_, err := wal.Repair(context.Background(), m.dir, nil)
		require.NoError(t, err)
		m.endAt(max(unit.Index, m.first))
		return
	}
	report, err := wal.Salvage(context.Background(), m.dir, nil, nil)
	require.NoError(t, err)
	for i := range unit.Records() {
		delete(m.records, unit.Index+i)
	}
	for ; m.first < report.First; m.startAt(m.first + 1) {
		require.Nil(t, m.records[m.first])
	}
}

// Backup goes on with the copy at times. Otherwise the next call updates it.
func (m *queueModel) Backup(t *rapid.T) {
	c, _ := m.drawConsumer(t)
	require.NoError(t, c.Sync())
	m.Check(t)
	copied, next := m.dir+"+", m.drawIndex(t)
	how := &wal.BackupOptions{Next: next, Update: true}
	if m.log.Backup(context.Background(), copied, how) != nil { // the copy is ahead, or has what was damaged
		require.NoError(t, os.RemoveAll(copied))
		require.NoError(t, m.log.Backup(context.Background(), copied, how))
	}
	backup, err := wal.Open(copied, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	require.Equal(t, m.stats(next), backup.Stats().Consumers)
	require.NoError(t, backup.Close())
	if rapid.Bool().Draw(t, "restore") {
		require.NoError(t, m.log.Close())
		m.dir = copied
		m.endAt(next)
		m.open(t)
	}
}

func TestConsumersAgainstAModel(t *testing.T) {
	root := testenv.MemDir(t)
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			defer os.RemoveAll(filepath.Join(root, "run"))
			m := &queueModel{test: t, dir: filepath.Join(root, "run", "log"), first: 1, next: 1}
			m.records, m.consumers = map[uint64][]byte{}, map[string]*modelConsumer{}
			m.keyed = rapid.Bool().Draw(rt, "keyed")
			m.open(rt)
			defer func() { _ = m.log.Close() }()
			actions := rapid.StateMachineActions(m)
			for _, name := range []string{"Append", "Ack", "Follow"} {
				actions[name+" again"], actions[name+" once more"] = actions[name], actions[name]
			}
			rt.Repeat(actions)
		})
	})
}
