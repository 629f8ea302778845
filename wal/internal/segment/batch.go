package segment

import "github.com/pmemkit/pmem/wal/internal/format"

// EndsBatch reports whether a durable record of v is the last of its append, and returns its epoch.
func (c *Catalog) EndsBatch(v *View, index uint64) (ends bool, epoch uint64, err error) {
	cursor := Cursor{catalog: c}
	h, err := cursor.Find(v, index)
	if err == nil {
		h, err = cursor.SkipRecord()
	}
	return h.Flags&format.EndOfBatch != 0, h.Epoch, err
}

// BatchAround returns the first index of the batch that holds a durable index of v, and the one after that batch.
// A truncation or a gap ends a batch too. An index in a gap is both ends.
func (c *Catalog) BatchAround(v *View, index uint64) (first, next uint64, err error) {
	cursor := Cursor{catalog: c, strict: true}
	h, err := cursor.Find(v, index)
	if err != nil {
		return index, index, exceptGap(h, err)
	}
	// No batch starts before its commit does.
	epoch, start := h.Epoch, max(index-uint64(h.Lag), v.State.First.Index)
	if err := exceptGap(cursor.Find(v, start)); err != nil {
		return 0, 0, err
	}
	for first = start; cursor.at.Index < v.End().Index; {
		before := cursor.at.Index
		h, err := cursor.SkipRecord()
		if err != nil {
			return 0, 0, err
		}
		if before > index && (!h.IsData() || h.Epoch != epoch) {
			return first, before, nil
		}
		if h.IsData() && h.Flags&format.EndOfBatch == 0 {
			continue
		}
		if cursor.at.Index > index {
			break
		}
		first = cursor.at.Index
	}
	return first, cursor.at.Index, nil
}
