package streams

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// Stream is one named log of a Set. Its methods mean what wal.Log's do, with the same errors, and
// each change is a Commit. If its name is invalid it is empty, and the methods that can fail do.
type Stream struct {
	set  *Set
	name string
}

// Name returns the stream's name.
func (s *Stream) Name() string { return s.name }

// Append adds records, all or none, and returns the last one's index. They are durable on return.
func (s *Stream) Append(records ...[]byte) (last uint64, err error) {
	return s.set.commit(&Batch{[]request{{kind: format.Append, stream: s.name, records: records}}})
}

// TruncateFront drops the records below first. A first above Bounds' next is wal.ErrNotFound.
func (s *Stream) TruncateFront(first uint64) error { return s.change(format.TruncateFront, first) }

// TruncateBack drops the records from next on. A next below Bounds' first is wal.ErrNotFound.
func (s *Stream) TruncateBack(next uint64) error { return s.change(format.TruncateBack, next) }

// Reset drops every record, keeps the meta, and makes next the index of the next append.
func (s *Stream) Reset(next uint64) error { return s.change(format.Reset, next) }

func (s *Stream) change(kind format.Kind, index uint64) error {
	return s.set.Commit(&Batch{[]request{{kind: kind, stream: s.name, index: index}}})
}

// SetMeta durably stores a value, which may be as large as a record and stays in memory. A nil value deletes the key.
func (s *Stream) SetMeta(key string, value []byte) error {
	var b Batch
	b.SetMeta(s.name, key, value)
	return s.set.Commit(&b)
}

// Meta returns a copy of the value stored under key, and whether there is one.
func (s *Stream) Meta(key string) ([]byte, bool) {
	v, _ := s.set.value(s.name, key)
	return bytes.Clone(v.data), v.data != nil
}

// MetaKeys returns the keys that have a value, sorted.
func (s *Stream) MetaKeys() (keys []string) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	st := s.set.index.streams[s.name]
	if st != nil {
		for key, v := range st.meta {
			if v.data != nil {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}

// Bounds returns the index of the first durable record, and the one after the last.
func (s *Stream) Bounds() (first, next uint64) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	b := s.set.index.streams[s.name].bounds()
	return b.first, b.next
}

// StreamStats describes a stream. It marshals to JSON.
type StreamStats struct {
	// First and Next are Bounds.
	First, Next uint64
	// LiveBytes is the stream's part of the set's.
	LiveBytes int64
}

// Stats returns the current figures. It never waits for I/O, and also works after Close.
func (s *Stream) Stats() StreamStats {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	st := s.set.index.streams[s.name]
	stats := StreamStats{First: st.bounds().first, Next: st.bounds().next}
	if st != nil {
		stats.LiveBytes = st.liveBytes
	}
	return stats
}

// Read returns a durable record, or wal.ErrNotFound. The caller owns the bytes. One that is damaged is a
// *wal.CorruptionError, and one that wal.Salvage gave up is a *wal.GapError, both with the stream's indexes.
func (s *Stream) Read(index uint64) ([]byte, error) { return s.ReadInto(nil, index) }

// ReadInto is Read that overwrites buf from its start, if the record fits its capacity.
func (s *Stream) ReadInto(buf []byte, index uint64) ([]byte, error) {
	if err := checkName(s.name); err != nil {
		return nil, s.wrap(err)
	}
	for failed := uint64(0); ; {
		at, err := s.locate(index)
		switch {
		case err != nil:
			return nil, s.wrap(err)
		case at == failed && s.set.options.ReadOnly && at >= s.set.cleaner.first:
			err := fmt.Errorf("%w: a writer has moved or dropped record %d since Open", wal.ErrNotFound, index)
			return nil, s.wrap(err)
		case at == failed: // it was not moved, but lost from the log's front
			return nil, &wal.GapError{First: index, Next: index + 1}
		}
		data, err := s.set.log.ReadInto(buf, at)
		if !errors.Is(err, wal.ErrNotFound) {
			return data, translate(err, index)
		}
		failed = at
	}
}

func (s *Stream) locate(index uint64) (at uint64, err error) {
	if s.set.closed.Load() {
		return 0, wal.ErrClosed
	}
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	st := s.set.index.streams[s.name]
	l := st.record(index)
	if l != nil {
		return l.Index(), nil
	}
	return 0, st.bounds().outside(index)
}

// translate puts a stream's index in place of the log's.
func translate(err error, index uint64) error {
	if err == nil {
		return nil
	}
	var damage *wal.CorruptionError
	switch {
	case errors.Is(err, wal.ErrGap):
		return &wal.GapError{First: index, Next: index + 1}
	case errors.As(err, &damage):
		damage.Index, damage.Next = index, index+1
	}
	return err
}

func (s *Stream) wrap(err error) error {
	return s.set.wrap("read", fmt.Errorf("stream %.*q: %w", format.MaxName, s.name, err))
}
