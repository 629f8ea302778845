package wal

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// metaQueue gathers the SetMeta calls that come during one update of the control file for the next.
type metaQueue struct {
	turn    sync.Mutex // held by the call that stores a group
	mu      sync.Mutex
	forming *metaGroup
}

// metaGroup is the calls that share one update.
type metaGroup struct {
	calls []*metaCall
	done  chan struct{}
	err   error
}

type metaCall struct {
	key     string
	value   []byte
	refused error // why this call alone was left out
}

// join adds call to the forming group, and says whether the caller must store that.
func (q *metaQueue) join(call *metaCall) (g *metaGroup, leads bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if leads = q.forming == nil; leads {
		q.forming = &metaGroup{done: make(chan struct{})}
	}
	q.forming.calls = append(q.forming.calls, call)
	return q.forming, leads
}

// lead stores g once the group before it is done. No call joins g after store has begun, so its
// checks and its flush come after every call's start.
func (q *metaQueue) lead(g *metaGroup, store func() error) {
	defer close(g.done)
	q.turn.Lock()
	defer q.turn.Unlock()
	q.mu.Lock()
	q.forming = nil
	q.mu.Unlock()
	g.err = store()
}

// SetMeta durably stores a small value beside the records, such as a vote or a reader's cursor.
// A nil value deletes the key, and an empty one is a value. It commits earlier appends first.
// Concurrent calls share their syncs, and one that changes nothing makes none of its own.
// Going over MaxMetaSize is ErrTooLarge. It works on a full disk, except that in a sparse copy
// of a log, meta that grows can be ErrFull.
func (l *Log) SetMeta(key string, value []byte) error {
	const op = "set meta of"
	call := &metaCall{key: key, value: value}
	g, leads := l.metaQueue.join(call)
	if leads {
		l.metaQueue.lead(g, func() error { return l.change(op, func() error { return l.storeMeta(g.calls) }) })
	}
	<-g.done
	return cmp.Or(l.wrap(op, call.refused), g.err)
}

// storeMeta applies the calls in order, with at most one update of the control file.
func (l *Log) storeMeta(calls []*metaCall) error {
	durable, err := l.queue.Flush()
	if err != nil {
		return err
	}
	stored := l.control.State().Meta
	meta := stored
	for _, call := range calls {
		next, refused := l.applyMeta(meta, call)
		if err := l.control.Err(); err != nil {
			return l.final(err)
		}
		if call.refused = refused; refused == nil {
			meta = next
		}
	}
	if maps.EqualFunc(meta, stored, bytes.Equal) {
		return nil
	}
	return l.final(l.manager.Update(durable, func(state *format.Control) { state.Meta, state.Backup = meta, format.NoBackup }))
}

// applyMeta returns a copy of old with the call's change, for which the control file has room.
func (l *Log) applyMeta(old map[string][]byte, call *metaCall) (map[string][]byte, error) {
	meta := map[string][]byte{}
	maps.Copy(meta, old)
	if meta[call.key] = call.value; call.value == nil {
		delete(meta, call.key)
	}
	if size := format.MetaSize(meta); size > MaxMetaSize {
		return nil, fmt.Errorf("meta of %d bytes is %w: the limit is %d", size, ErrTooLarge, MaxMetaSize)
	}
	if call.value != nil {
		meta[call.key] = bytes.Clone(call.value)
	}
	state := *l.control.State()
	state.Meta = meta
	if err := l.control.Reserve(&state); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrFull, err)
	}
	return meta, nil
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
