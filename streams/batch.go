package streams

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// Batch is changes that Commit makes all or none of. The zero value is empty. Its steps apply in
// order, and mean what the Stream's methods do. It keeps the slices that it is given until Commit returns.
type Batch struct{ steps []request }

// request is a step as the caller gave it.
type request struct {
	kind        format.Kind
	stream, key string
	index       uint64
	expects     bool // index is where an append must go
	records     [][]byte
	lease       *Lease // nil unless it is signed
}

// Append adds records to a stream.
func (b *Batch) Append(stream string, records ...[]byte) {
	b.steps = append(b.steps, request{kind: format.Append, stream: stream, records: append([][]byte(nil), records...)})
}

// AppendAt is Append that fails the batch with a *ConflictError unless index is the stream's next.
func (b *Batch) AppendAt(stream string, index uint64, records ...[]byte) {
	b.Append(stream, records...)
	last := &b.steps[len(b.steps)-1]
	last.index, last.expects = index, true
}

// TruncateFront drops a stream's records below first.
func (b *Batch) TruncateFront(stream string, first uint64) {
	b.steps = append(b.steps, request{kind: format.TruncateFront, stream: stream, index: first})
}

// TruncateBack drops a stream's records from next on.
func (b *Batch) TruncateBack(stream string, next uint64) {
	b.steps = append(b.steps, request{kind: format.TruncateBack, stream: stream, index: next})
}

// Reset drops a stream's records, keeps its meta, and makes next the index of its next append.
func (b *Batch) Reset(stream string, next uint64) {
	b.steps = append(b.steps, request{kind: format.Reset, stream: stream, index: next})
}

// SetMeta stores a value, which may be as large as a record, under a key of up to 4 KiB. A nil value deletes the key.
func (b *Batch) SetMeta(stream, key string, value []byte) {
	r := request{kind: format.DeleteMeta, stream: stream, key: key}
	if value != nil {
		r.kind, r.records = format.SetMeta, [][]byte{value}
	}
	b.steps = append(b.steps, r)
}

// Delete drops a stream's records and meta. It is then as if it had never been written.
func (b *Batch) Delete(stream string) {
	b.steps = append(b.steps, request{kind: format.Delete, stream: stream})
}

func checkName(name string) error {
	if name == "" || len(name) > format.MaxName {
		return fmt.Errorf("%w: a stream's name is 1 to %d bytes, not %d", fs.ErrInvalid, format.MaxName, len(name))
	}
	return nil
}

// check finds what is wrong with r whatever the stream holds.
func (r *request) check(maxRecordSize int) error {
	if len(r.key) > wal.MaxMetaSize {
		return fmt.Errorf("a key of %d bytes is %w: the limit is %d", len(r.key), wal.ErrTooLarge, wal.MaxMetaSize)
	}
	for _, data := range r.records {
		if len(data) > maxRecordSize {
			return fmt.Errorf("a record of %d bytes is %w: MaxRecordSize is %d",
				len(data), wal.ErrTooLarge, maxRecordSize)
		}
	}
	return checkName(r.stream)
}

// checkBatch returns the steps of b, which may be nil, if nothing is wrong with them whatever the streams hold.
func (s *Set) checkBatch(b *Batch) ([]request, error) {
	if b == nil {
		return nil, nil
	}
	for i := range b.steps {
		if err := b.steps[i].check(s.options.MaxRecordSize); err != nil {
			return nil, err
		}
	}
	return b.steps, nil
}

// cloneRequests returns steps that share no bytes with the caller's.
func cloneRequests(requests []request) []request {
	requests = slices.Clone(requests)
	for i := range requests {
		r := &requests[i]
		r.records = slices.Clone(r.records)
		for j, data := range r.records {
			r.records[j] = bytes.Clone(data)
		}
	}
	return requests
}
