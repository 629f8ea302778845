package streams

import (
	"errors"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// walk goes over a set's batches, up to the log's end. After a header that is lost it finds the next.
type walk struct {
	*loader
	next uint64 // where the next batch should start

	batch func(*format.Header)
	data  func(wal.Record) // may be nil
	lose  func(bounds)     // may be nil

	size   int64  // of the records read
	torn   uint64 // where a batch starts that the log ends in, or 0
	damage error  // which may hide records at the end
}

func (w *walk) run() error {
	_, end := w.log.Bounds()
	if w.next > end {
		w.next = end
	}
	visit := func(r wal.Record) bool { return r.Index < end && w.visit(r, end) }
	err := eachIntact(w.log, w.next, visit, func(_, _ uint64) {})
	if errors.Is(err, wal.ErrCorrupt) {
		w.damage, err = err, nil
	}
	if err != nil || w.torn != 0 {
		return err
	}
	w.passIdle(end)
	w.skipTo(end)
	return nil
}

func (w *walk) visit(r wal.Record, end uint64) bool {
	w.size += recordSize(len(r.Data))
	w.passIdle(r.Index)
	if r.Index < w.next {
		if w.data != nil {
			w.data(r)
		}
		return true
	}
	h, ok := format.ParseHeader(r.Data, r.Index)
	expected := r.Index == w.next && (r.Index != w.first || r.Index == 1)
	if !ok || !expected && !w.isBatch(&h) {
		return true
	}
	w.skipTo(r.Index)
	if h.Records >= end-h.At {
		w.torn = h.At
		return false
	}
	w.batch(&h)
	w.next = h.At + 1 + h.Records
	return true
}

// passIdle passes over batches before the given index that are lost, but known to change nothing.
func (w *walk) passIdle(reached uint64) {
	for w.next < reached {
		records, ok := w.idle[w.next]
		if !ok {
			return
		}
		w.next += 1 + records
	}
}

func (w *walk) skipTo(index uint64) {
	if w.next < index && w.lose != nil {
		w.lose(bounds{w.next, index})
	}
	w.next = index
}

// isBatch tells a header from a caller's record that looks like one, as far as the records around it can be read.
func (w *walk) isBatch(h *format.Header) bool {
	for _, index := range []uint64{h.At - 1, h.At + h.Records} {
		if ends, err := w.log.EndsBatch(index); err == nil && !ends {
			return false
		}
	}
	return true
}
