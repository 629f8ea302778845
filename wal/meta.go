package wal

import (
	"bytes"
	"maps"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/writer"
)

// SetMeta durably stores a small value beside the records, such as a vote or a reader's cursor.
// A nil value deletes the key, and an empty one is a value. It commits earlier appends first.
// Concurrent calls share their syncs, and one that changes nothing makes none of its own.
// Going over MaxMetaSize is ErrTooLarge. It works on a full disk, except that in a sparse copy
// of a log, meta that grows can be ErrFull.
func (l *Log) SetMeta(key string, value []byte) error {
	return l.change("set meta of", func(w *writer.Writer) error { return w.SetMeta(key, value) })
}

// Meta returns a copy of the value stored under key, and whether there is one. An encrypted log has none
// without its key.
func (l *Log) Meta(key string) ([]byte, bool) {
	value, ok := l.meta()[key]
	return bytes.Clone(value), ok
}

// MetaKeys returns the keys that have a value, sorted.
func (l *Log) MetaKeys() []string { return slices.Sorted(maps.Keys(l.meta())) }

func (l *Log) meta() map[string][]byte {
	meta, _ := l.codec.Meta(l.state()) // Open has reported a key that is wrong
	return meta
}
