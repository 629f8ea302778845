package wal

import (
	"context"

	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/writer"
)

// Append adds records, which get consecutive indexes, and returns the last one's. They are
// durable on return, and a crash keeps all of them or none. Append does not keep the slices.
// If one changes during the call, its record holds a mix of old and new bytes, and the log is unharmed.
//
// An empty or nil record is a record. With no records, Append changes nothing and returns the
// index before Bounds' next. One call takes up to 1.5 GiB.
func (l *Log) Append(records ...[]byte) (last uint64, err error) {
	return l.append(context.Background(), records, writer.Lead)
}

// AppendAsync is Append without the wait: the records are copied and ordered now, and durable
// soon. It blocks while about 4 MiB are queued. WaitDurable or Close tells how they fared.
func (l *Log) AppendAsync(records ...[]byte) (last uint64, err error) {
	return l.append(context.Background(), records, writer.Async)
}

// AppendContext is Append that waits for room where Append returns ErrFull. Calls that wait are
// admitted in the order in which they came, and Append is ErrFull meanwhile. If ctx ends first it
// returns the context's error: with index 0 nothing was appended, and with another the records
// may still commit.
func (l *Log) AppendContext(ctx context.Context, records ...[]byte) (last uint64, err error) {
	if err := l.writable(); err != nil {
		return 0, l.wrap("append to", err)
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return l.append(ctx, records, writer.Watch)
}

func (l *Log) append(ctx context.Context, records [][]byte, mode writer.Mode) (uint64, error) {
	if l.options.ReadOnly || len(records) == 0 {
		if err := l.writable(); err != nil {
			return 0, l.wrap("append to", err)
		}
		return l.reader.Catalog.View().End().Index - 1, nil
	}
	last, err := l.writer.Append(ctx, records, mode)
	if err != nil {
		err = l.wrapUnlessDone(ctx, "append to", err)
	}
	return last, err
}

// WaitDurable waits until the record with the given index is durable. It returns nil for 0 and
// for an index dropped from the front, and ErrNotFound for one that this Log has not given out.
func (l *Log) WaitDurable(ctx context.Context, index uint64) error {
	v, err := l.reader.View()
	first, next := v.Bounds()
	switch {
	case err != nil || index < next:
	case l.options.ReadOnly:
		err = segment.Outside(index, first, next)
	default:
		err = l.writer.WaitDurable(ctx, index)
	}
	return l.wrapUnlessDone(ctx, "wait for", err)
}
