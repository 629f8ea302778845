package wal_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const modelMaxRecord = 150_000

// machine runs each operation on a log and on a slice, and compares them.
type machine struct {
	dir     string
	methods []walfile.Method
	maxSize int64
	keyed   bool
	log     *wal.Log
	reader  *wal.Log // read-only, and open throughout

	first   uint64
	records [][]byte // nil in a gap
	meta    map[string][]byte
	serial  int
	paused  []*pausedIterator
}

// pausedIterator is a Follow that is advanced one record at a time, between other operations.
type pausedIterator struct {
	pull      func() (wal.Record, error, bool)
	stop      func()
	next      uint64
	truncated bool
}

func (m *machine) next() uint64 { return m.first + uint64(len(m.records)) }

// gapAt returns the error of reading an index within the bounds, or nil if it has a record.
func (m *machine) gapAt(index uint64) error {
	if m.records[index-m.first] != nil {
		return nil
	}
	gap := &wal.GapError{First: index, Next: index}
	for gap.First > m.first && m.records[gap.First-1-m.first] == nil {
		gap.First--
	}
	for gap.Next < m.next() && m.records[gap.Next-m.first] == nil {
		gap.Next++
	}
	return gap
}

func liveBytes(records [][]byte) (total int64) {
	for _, r := range records {
		if r != nil {
			total += int64(len(r)+32+7) &^ 7
		}
	}
	return total
}

func (m *machine) open(t *rapid.T) {
	m.maxSize = rapid.SampledFrom([]int64{0, 0, 100_000, 600_000}).Draw(t, "MaxSize")
	var buffer string
	bufferSize := rapid.SampledFrom([]int64{0, 0, 64 << 10, 200_000}).Draw(t, "BufferSize")
	if bufferSize > 0 {
		buffer = filepath.Join(m.dir, "buffer")
	}
	options := withPacking(wal.Options{
		BufferPath: buffer, BufferSize: bufferSize,
		Method:      rapid.SampledFrom(m.methods).Draw(t, "Method"),
		SegmentSize: rapid.SampledFrom([]int64{smallSegment, 100_000, 256 << 10}).Draw(t, "SegmentSize"),
		CacheSize:   rapid.SampledFrom([]int64{-1, 0, 32 << 10}).Draw(t, "CacheSize"),
		MaxSize:     m.maxSize, MaxRecordSize: modelMaxRecord, Logger: quiet,
	}, rapid.IntRange(0, packings-1).Draw(t, "packing"), m.keyed)
	var err error
	m.log, err = wal.Open(m.dir, &options)
	require.NoError(t, err)
	require.Equal(t, m.next(), m.log.Recovery().Next)
}

func (m *machine) stopIterators() {
	for _, it := range m.paused {
		it.stop()
	}
	m.paused = nil
}

func (m *machine) index(t *rapid.T) uint64 {
	return rapid.Uint64Range(m.first-min(m.first, 2), m.next()+2).Draw(t, "index")
}

func (m *machine) either(t *rapid.T) *wal.Log {
	if rapid.Bool().Draw(t, "read-only") {
		return m.reader
	}
	return m.log
}

func (m *machine) Append(t *rapid.T) {
	size := rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(0, 9000), rapid.SampledFrom([]int{20_000, 70_000, modelMaxRecord + 1}))
	var call [][]byte
	oversized := false
	for _, n := range rapid.SliceOfN(size, 0, 8).Draw(t, "sizes") {
		m.serial++
		data := pattern(fmt.Sprint(m.serial, ";"), n)
		copy(data[n/2:], noise(m.serial, n*(m.serial%3)/4))
		call, oversized = append(call, data), oversized || n > modelMaxRecord
	}
	var want error
	switch {
	case oversized || m.maxSize > 0 && liveBytes(call) > m.maxSize:
		want = wal.ErrTooLarge
	case m.maxSize > 0 && len(call) > 0 && liveBytes(call)+liveBytes(m.records) > m.maxSize:
		want = wal.ErrFull
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	appendCall := m.log.Append
	switch kind := rapid.IntRange(0, 2).Draw(t, "kind"); {
	case kind == 1:
		appendCall = m.log.AppendAsync
	case kind == 2 && want == nil:
		appendCall = func(records ...[]byte) (uint64, error) { return m.log.AppendContext(ctx, records...) }
	}
	last, err := appendCall(call...)
	if require.ErrorIs(t, err, want); want == nil {
		m.records = append(m.records, call...)
		require.Equal(t, m.next()-1, last)
		require.NoError(t, m.log.WaitDurable(ctx, last))
	}
}

func (m *machine) AppendAgain(t *rapid.T) {
	for range 4 {
		m.Append(t)
	}
}

func (m *machine) TruncateFront(t *rapid.T) {
	first := m.index(t)
	err := m.log.TruncateFront(first)
	if first > m.next() {
		require.Error(t, err)
		return
	}
	if require.NoError(t, err); first > m.first {
		m.first, m.records = first, m.records[first-m.first:]
	}
}

func (m *machine) TruncateBack(t *rapid.T) {
	next := m.index(t)
	err := m.log.TruncateBack(next)
	if next < m.first {
		require.Error(t, err)
		return
	}
	if require.NoError(t, err); next < m.next() {
		m.records = slices.Clip(m.records[:next-m.first])
		for _, it := range m.paused {
			it.truncated = it.truncated || it.next > next
		}
	}
}

func (m *machine) Skip(t *rapid.T) {
	next := rapid.Uint64Range(m.next()-1, m.next()+9).Draw(t, "next")
	err := m.log.Skip(next)
	if next < m.next() {
		require.ErrorIs(t, err, fs.ErrInvalid)
		return
	}
	require.NoError(t, err)
	m.records = append(m.records, make([][]byte, next-m.next())...)
}

func (m *machine) Reset(t *rapid.T) {
	next := rapid.OneOf(rapid.Uint64Range(0, m.next()+5), rapid.Just(uint64(1)<<50)).Draw(t, "next")
	err := m.log.Reset(next)
	if next == 0 {
		require.Error(t, err)
		return
	}
	if require.NoError(t, err); len(m.records) > 0 || next != m.first {
		for _, it := range m.paused {
			it.truncated = true
		}
	}
	m.first, m.records = next, nil
}

func (m *machine) SetMeta(t *rapid.T) {
	key, want := rapid.SampledFrom([]string{"", "vote", "cursor"}).Draw(t, "key"), maps.Clone(m.meta)
	var value []byte
	delete(want, key)
	if size := rapid.IntRange(-1, 3000).Draw(t, "size"); size >= 0 {
		m.serial++
		value = pattern(fmt.Sprint(m.serial), size)
		want[key] = value
	}
	total := 0
	for k, v := range want {
		total += 4 + len(k) + len(v)
	}
	if err := m.log.SetMeta(key, value); total > wal.MaxMetaSize {
		require.ErrorIs(t, err, wal.ErrTooLarge)
	} else {
		require.NoError(t, err)
		m.meta = want
	}
}

func (m *machine) Reopen(t *rapid.T) {
	m.stopIterators()
	require.NoError(t, m.log.Close())
	m.compare(t, m.reader)
	report, err := wal.Verify(context.Background(), m.dir, nil)
	require.NoError(t, err)
	require.Empty(t, report.Damage)
	require.Empty(t, report.Warnings)
	m.open(t)
	require.True(t, m.log.Recovery().Clean)
}

func (m *machine) Read(t *rapid.T) {
	index := m.index(t)
	got, err := m.either(t).ReadInto(make([]byte, rapid.IntRange(0, 100).Draw(t, "buffer")), index)
	if index < m.first || index >= m.next() {
		require.ErrorIs(t, err, wal.ErrNotFound)
		return
	}
	require.Equal(t, m.gapAt(index), err)
	require.True(t, bytes.Equal(m.records[index-m.first], got), "record %d", index)
}

// IndexAt finds the first of the records that have the time of one.
func (m *machine) IndexAt(t *rapid.T) {
	index, log := m.index(t), m.either(t)
	if index < m.first || index >= m.next() || m.gapAt(index) != nil {
		return
	}
	when, err := log.TimeOf(index)
	require.NoError(t, err)
	found, err := log.IndexAt(when.Add(time.Second - 1)) // it takes in a second of earlier records
	require.NoError(t, err)
	require.GreaterOrEqual(t, found, m.first)
	require.LessOrEqual(t, found, index)
	for i := max(found-1, m.first); i <= index; i++ {
		if m.gapAt(i) == nil {
			other, err := log.TimeOf(i)
			require.NoError(t, err)
			require.Equal(t, i < found, other.Before(when), "record %d", i)
		}
	}
}

func (m *machine) Records(t *rapid.T) {
	from := m.index(t)
	next, valid := from, from >= m.first && from <= m.next()
	for record, err := range m.either(t).Records(from) {
		if !valid {
			require.ErrorIs(t, err, wal.ErrNotFound)
			return
		}
		if require.Equal(t, m.gapAt(next), err); err != nil {
			return
		}
		m.requireRecord(t, next, record)
		next++
	}
	require.True(t, valid)
	require.Equal(t, m.next(), next)
}

func (m *machine) requireRecord(t *rapid.T, index uint64, record wal.Record) {
	require.Equal(t, index, record.Index)
	require.True(t, bytes.Equal(m.records[index-m.first], record.Data), "record %d", index)
}

func (m *machine) StartFollowing(t *rapid.T) {
	if len(m.records) == 0 {
		return
	}
	it := &pausedIterator{next: rapid.Uint64Range(m.first, m.next()-1).Draw(t, "from")}
	it.pull, it.stop = iter.Pull2(m.either(t).Follow(context.Background(), it.next))
	if m.advance(t, it) {
		m.paused = append(m.paused, it)
	}
}

func (m *machine) GoOnFollowing(t *rapid.T) {
	m.paused = slices.DeleteFunc(m.paused, func(it *pausedIterator) bool { return !m.advance(t, it) })
}

// advance takes the next record unless that would wait, and reports whether the iterator goes on.
func (m *machine) advance(t *rapid.T, it *pausedIterator) bool {
	if !it.truncated && it.next == m.next() {
		return true
	}
	record, err, ok := it.pull()
	require.True(t, ok)
	switch {
	case it.truncated && it.next < m.first:
		require.Error(t, err) // both ends were cut, and either error is true
	case it.truncated:
		require.ErrorIs(t, err, wal.ErrTruncated)
	case it.next < m.first:
		require.ErrorIs(t, err, wal.ErrNotFound)
	case m.gapAt(it.next) != nil:
		require.Equal(t, m.gapAt(it.next), err)
	default:
		require.NoError(t, err)
		m.requireRecord(t, it.next, record)
		it.next++
		return true
	}
	it.stop()
	return false
}

func (m *machine) Check(t *rapid.T) {
	m.compare(t, m.log)
	m.compare(t, m.reader)
	require.ErrorIs(t, m.log.WaitDurable(context.Background(), m.next()), wal.ErrNotFound)
}

func (m *machine) compare(t *rapid.T, log *wal.Log) {
	first, next := log.Bounds()
	require.Equal(t, [2]uint64{m.first, m.next()}, [2]uint64{first, next})
	require.Equal(t, liveBytes(m.records), log.Stats().LiveBytes)
	require.Equal(t, slices.Sorted(maps.Keys(m.meta)), log.MetaKeys())
	for key, want := range m.meta {
		got, ok := log.Meta(key)
		require.True(t, ok)
		require.Equal(t, want, got)
	}
}

func TestLogMatchesASlice(t *testing.T) {
	t.Parallel()
	t.Run("files", func(t *testing.T) {
		checkAgainstSlice(t, t.TempDir(), walfile.Auto, walfile.Fdatasync, walfile.Msync)
	})
	t.Run("forced pmem", func(t *testing.T) {
		if testenv.WithForce(t, "1") {
			checkAgainstSlice(t, testenv.MemDir(t), walfile.PmemDrain, walfile.PmemDrain, walfile.Fdatasync)
		}
	})
}

func checkAgainstSlice(t *testing.T, root string, methods ...walfile.Method) {
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		require.NoError(t, err)
		m := &machine{dir: dir, methods: methods, first: 1, meta: map[string][]byte{}}
		m.keyed = rapid.Bool().Draw(t, "keyed")
		m.open(t)
		readOnly := withPacking(wal.Options{ReadOnly: true}, 0, m.keyed)
		m.reader, err = wal.Open(dir, &readOnly)
		require.NoError(t, err)
		defer func() {
			m.stopIterators()
			_, _, _ = m.log.Close(), m.reader.Close(), os.RemoveAll(dir)
		}()
		t.Repeat(rapid.StateMachineActions(m))
	})
}
