package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// A batch ends at either of these, though more lines are ready.
const (
	batchBytes   = 4 << 20
	batchRecords = 64 << 10
)

// A streamAppender puts the lines that are ready in one batch, and commits it before it waits for more.
type streamAppender struct {
	stream   *streams.Stream
	appended // counts pending records too, until run returns

	line         int64 // the number of the one that is being added
	pending      [][]byte
	pendingLines []int64
	copies       []byte // of the pending records
	failure      error  // why the first of them was refused
}

func newStreamAppender(stream *streams.Stream) *streamAppender {
	_, next := stream.Bounds()
	return &streamAppender{stream: stream, appended: appended{First: next, Next: next}}
}

func (a *streamAppender) append(record []byte) error {
	if len(a.copies)+len(record) > batchBytes || len(a.pending) == batchRecords {
		if err := a.commit(); err != nil {
			return err
		}
	}
	start := len(a.copies)
	a.copies = append(a.copies, record...)
	a.pending = append(a.pending, a.copies[start:])
	a.pendingLines = append(a.pendingLines, a.line)
	a.Next++
	a.Records++
	return nil
}

// commit halves a batch that does not fit, so that it stops at the first record that does not.
func (a *streamAppender) commit() error {
	count := len(a.pending)
	for len(a.pending) > 0 && a.failure == nil {
		count = min(count, len(a.pending))
		_, err := a.stream.Append(a.pending[:count]...)
		tooMuch := errors.Is(err, wal.ErrFull) || errors.Is(err, wal.ErrTooLarge)
		switch {
		case err == nil:
			a.pending = a.pending[count:]
			a.pendingLines = a.pendingLines[count:]
		case tooMuch && count > 1:
			count /= 2
		default:
			a.failure = err
		}
	}
	a.copies = a.copies[:0]
	return a.failure
}

func (a *streamAppender) jumpTo(record exported) error {
	first, next := a.stream.Bounds()
	if first < next || a.Records > 0 {
		return fmt.Errorf("the input lacks %s, and a stream cannot have a gap", span{a.Next, record.Index}.records())
	}
	if err := a.stream.Reset(record.Index); err != nil {
		return err
	}
	a.First = record.Index
	a.Next = record.Index
	return nil
}

func (a *streamAppender) run(ctx context.Context, input io.Reader, maxLine int, add func([]byte) error) (int64, error) {
	interruptible := &interruptibleReader{ctx: ctx, input: input}
	committing := readerFunc(func(p []byte) (int, error) {
		if err := a.commit(); err != nil {
			return 0, err
		}
		return interruptible.Read(p)
	})
	line, err := eachLine(newLineReader(committing, maxLine), func(text []byte) error {
		a.line++
		return add(text)
	})
	if a.commit() == nil {
		return line, err
	}
	a.Records -= int64(len(a.pending))
	a.Next -= uint64(len(a.pending))
	return a.pendingLines[0], a.failure
}
