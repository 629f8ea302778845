package reader

import (
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// settled runs look until no truncation overtakes it.
func settled[T any](r *Reader, look func(*segment.View) (T, error)) (result T, err error) {
	v, err := r.View()
	for err == nil {
		old := v
		result, lookErr := look(v)
		v, err = r.View()
		if err == nil && !overtaken(old, v, lookErr) {
			return result, lookErr
		}
	}
	return result, err
}

// TimeOf returns about when a record was appended.
func (r *Reader) TimeOf(index uint64) (time.Time, error) {
	stamp, err := settled(r, func(v *segment.View) (format.Stamp, error) {
		if first, next := v.Bounds(); index < first || index >= next {
			return 0, segment.Outside(index, first, next)
		}
		return r.Catalog.StampOf(v, index)
	})
	if err != nil {
		return time.Time{}, err
	}
	return stamp.Time(), nil
}

// IndexAt returns the first index that may have been appended at or after t.
func (r *Reader) IndexAt(t time.Time) (uint64, error) {
	return settled(r, func(v *segment.View) (uint64, error) { return r.Catalog.IndexAt(v, t) })
}

// oldest is the time of the first record of a log, in an epoch.
type oldest struct {
	epoch, first uint64
	at           time.Time
}

// Oldest returns the time of the first record, or zero. It reads that only once.
func (r *Reader) Oldest() time.Time {
	v := r.Catalog.View()
	first, next := v.Bounds()
	known := r.oldest.Load()
	switch {
	case first == next:
		return time.Time{}
	case known != nil && (known.first == first && known.epoch == v.State.Epoch || r.Closed()):
		return known.at
	}
	_, stamp, _ := r.Catalog.FirstStamp(v, first, next) // a read reports what went wrong
	switch {
	case r.Catalog.View().State.First != v.State.First:
		return r.Oldest()
	case stamp == 0:
		return time.Time{}
	}
	r.oldest.Store(&oldest{v.State.Epoch, first, stamp.Time()})
	return stamp.Time()
}
