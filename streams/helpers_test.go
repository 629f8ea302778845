package streams_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.steps": "80", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

const smallSegment = 64 << 10

func small() *wal.Options { return &wal.Options{SegmentSize: smallSegment} }

func open(t *testing.T, dir string, opts *wal.Options) *streams.Set {
	t.Helper()
	set, err := streams.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = set.Close() }) // the test may have closed it
	return set
}

// record returns bytes that name their place, repeated to the given size.
func record(stream string, index uint64, size int) []byte {
	label := fmt.Sprintf("<%s %d>", stream, index)
	return bytes.Repeat([]byte(label), size/len(label)+1)[:size]
}

func fill(t *testing.T, s *streams.Stream, count, size int) {
	t.Helper()
	for range count {
		_, next := s.Bounds()
		_, err := s.Append(record(s.Name(), next, size))
		require.NoError(t, err)
	}
}

// model is a set as a map of slices.
type model map[string]modelStream

type modelStream struct {
	first   uint64
	records [][]byte
	meta    map[string][]byte
}

func (m model) stream(name string) modelStream {
	s := m[name]
	s.first = max(s.first, 1)
	return s
}

func (s modelStream) next() uint64 { return s.first + uint64(len(s.records)) }

// chooser returns a number from 0 up to but not including n.
type chooser func(n int) int

var names = []string{"a", "b", "grüße/\x00", string(bytes.Repeat([]byte("long"), 63))}

// drawBatch returns a batch, and either the model that follows it or the error that it must meet.
func (m model) drawBatch(choose chooser, largest int) (b *streams.Batch, after model, refusal error) {
	b, after = new(streams.Batch), maps.Clone(m)
	for range 1 + choose(4) {
		if err := after.drawStep(b, choose, largest); refusal == nil {
			refusal = err
		}
	}
	if refusal != nil {
		return b, m, refusal
	}
	return b, after, nil
}

func (m model) drawStep(b *streams.Batch, choose chooser, largest int) error {
	name := names[choose(len(names))]
	s := m.stream(name)
	_, exists := m[name]
	data := func() []byte { return record(name, uint64(choose(1000)), choose([]int{1, 100, largest}[choose(3)])) }
	// It is now and then just outside the bounds.
	index := s.first + uint64(choose(len(s.records)+1))
	if choose(12) == 0 {
		index = []uint64{s.first - 1, s.next() + 1}[choose(2)]
	}
	switch op := choose(20); {
	case op < 10:
		records := [][]byte{data(), data(), data()}[:1+choose(3)]
		if op < 7 {
			b.Append(name, records...)
		} else if choose(8) > 0 {
			b.AppendAt(name, s.next(), records...)
		} else {
			b.AppendAt(name, s.next()+1, records...)
			return streams.ErrConflict
		}
		s.records, exists = slices.Concat(s.records, records), true
	case op < 13:
		if b.TruncateFront(name, index); index > s.next() {
			return wal.ErrNotFound
		}
		index = max(index, s.first)
		s.first, s.records = index, s.records[index-s.first:]
	case op < 15:
		if b.TruncateBack(name, index); index < s.first {
			return wal.ErrNotFound
		}
		s.records = s.records[:min(index, s.next())-s.first]
	case op < 18:
		key, value := []string{"vote", "", "k\xff"}[choose(3)], data()
		if s.meta = maps.Collect(maps.All(s.meta)); choose(4) == 0 {
			value = nil
			delete(s.meta, key)
		} else {
			s.meta[key], exists = value, true
		}
		b.SetMeta(name, key, value)
	case op == 18:
		s.first, s.records, exists = 2+uint64(choose(1<<30))<<choose(2*16), nil, true
		b.Reset(name, s.first)
	default:
		b.Delete(name)
		delete(m, name)
		exists = false
	}
	if exists {
		m[name] = s
	}
	return nil
}

// contentsOf reads a whole set.
func contentsOf(set *streams.Set) (model, error) {
	m := model{}
	for _, name := range set.Names() {
		stream, s := set.Stream(name), modelStream{meta: map[string][]byte{}}
		first, next := stream.Bounds()
		for r, err := range stream.Records(first) {
			if err != nil {
				return nil, err
			}
			s.records = append(s.records, r.Data)
		}
		if s.first = first; s.next() != next {
			return nil, errors.New("the records do not reach the bounds")
		}
		for _, key := range stream.MetaKeys() {
			s.meta[key], _ = stream.Meta(key)
		}
		m[name] = s
	}
	return m, nil
}

func (m model) equal(other model) bool {
	return maps.EqualFunc(m, other, func(a, b modelStream) bool {
		return a.first == b.first && slices.EqualFunc(a.records, b.records, bytes.Equal) && maps.EqualFunc(a.meta, b.meta, bytes.Equal)
	})
}

func (m model) String() (text string) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		text += fmt.Sprintf("%.8q [%d, %d) with %d keys; ", name, m[name].first, m[name].next(), len(m[name].meta))
	}
	return text
}
