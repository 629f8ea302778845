package writer

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"

	"github.com/pmemkit/pmem/wal/internal/format"
)

type metaCall struct {
	key   string
	value []byte
	err   error
}

// SetMeta stores a value, or with nil deletes it. The calls that come during one update of the control file share the
// next. None joins once its checks and its flush have begun, so those come after every call's start.
func (w *Writer) SetMeta(key string, value []byte) error {
	call := &metaCall{key: key, value: value}
	w.metaCalls.Do(call, func(calls []*metaCall) {
		err := w.afterAppends(func(durable format.Position) error { return w.storeMeta(calls, durable) })
		for _, call := range calls {
			call.err = cmp.Or(call.err, err)
		}
	}, nil)
	return call.err
}

// QueuedMetaCalls returns how many calls of SetMeta wait for the next update.
func (w *Writer) QueuedMetaCalls() int { return w.metaCalls.Joined() }

// storeMeta applies the calls in order, with at most one update of the control file. It leaves out those that it
// refuses.
func (w *Writer) storeMeta(calls []*metaCall, durable format.Position) error {
	stored, err := w.codec.Meta(w.Control.State())
	if err != nil {
		return err
	}
	meta := stored
	for _, call := range calls {
		next, refused := w.applyMeta(meta, call)
		if err := w.Control.Err(); err != nil {
			return w.fail(err)
		}
		call.err = refused
		if refused == nil {
			meta = next
		}
	}
	if maps.EqualFunc(meta, stored, bytes.Equal) {
		return nil
	}
	return w.fail(w.segments.Update(durable, func(state *format.Control) {
		w.codec.SetMeta(state, meta)
		state.Backup = format.NoBackup
	}))
}

// applyMeta returns a copy of old with the call's change, for which the control file has room.
func (w *Writer) applyMeta(old map[string][]byte, call *metaCall) (map[string][]byte, error) {
	meta := map[string][]byte{}
	maps.Copy(meta, old)
	meta[call.key] = call.value
	if call.value == nil {
		delete(meta, call.key)
	}
	if size := format.MetaSize(meta); size > format.MaxMetaSize {
		return nil, fmt.Errorf("meta of %d bytes is %w: the limit is %d", size, ErrTooLarge, format.MaxMetaSize)
	}
	if call.value != nil {
		meta[call.key] = bytes.Clone(call.value)
	}
	state := *w.Control.State()
	w.codec.SetMeta(&state, meta)
	if err := w.Control.Reserve(&state); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrFull, err)
	}
	return meta, nil
}
