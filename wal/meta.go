package wal

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
)

// MaxMetaSize bounds a log's meta: all keys and values, and four bytes for each key.
const MaxMetaSize = format.MaxMetaSize

// SetMeta durably stores a small value beside the records, such as a vote or a reader's cursor.
// A nil value deletes the key, and an empty one is a value. It commits earlier appends first.
// Going over MaxMetaSize is ErrTooLarge. It works on a full disk, except that in a sparse copy
// of a log, meta that grows can be ErrFull.
func (l *Log) SetMeta(key string, value []byte) error {
	return l.change("set meta of", func() error {
		meta := map[string][]byte{}
		maps.Copy(meta, l.control.State().Meta)
		if meta[key] = value; value == nil {
			delete(meta, key)
		}
		if size := format.MetaSize(meta); size > MaxMetaSize {
			return fmt.Errorf("meta of %d bytes is %w: the limit is %d", size, ErrTooLarge, MaxMetaSize)
		}
		if value != nil {
			meta[key] = bytes.Clone(value)
		}
		durable, err := l.queue.Flush()
		if err != nil {
			return err
		}
		if err := l.control.ReserveMeta(meta); err != nil {
			if l.control.Err() == nil {
				return fmt.Errorf("%w: %w", ErrFull, err)
			}
			return l.final(err)
		}
		return l.final(l.manager.Update(durable, func(state *format.Control) { state.Meta = meta }))
	})
}

// Meta returns a copy of the value stored under key, and whether there is one.
func (l *Log) Meta(key string) ([]byte, bool) {
	value, ok := l.state().Meta[key]
	return bytes.Clone(value), ok
}

// MetaKeys returns the keys that have a value, sorted.
func (l *Log) MetaKeys() []string { return slices.Sorted(maps.Keys(l.state().Meta)) }

// state returns the latest control state that can be had.
func (l *Log) state() *format.Control {
	_, _ = l.view() // a read reports what went wrong
	return l.control.State()
}
