package main

import (
	"context"
	"errors"
	"io"

	"github.com/pmemkit/pmem/wal"
)

// appended is the range of indexes that standard input's lines got.
type appended struct {
	First   uint64 `json:"first"`
	Next    uint64 `json:"next"`
	Records int64  `json:"records"`
	Dropped uint64 `json:"dropped,omitempty"`
}

func (a appended) tally() appended { return a }

// A sink takes records for a log or a stream.
type sink interface {
	append(record []byte) error
	// jumpTo makes the record's index the next, which it is above.
	jumpTo(record exported) error
	// run gives each line of input to add, which calls append, and waits until all is durable.
	// With an error it returns the number of the line to go on from.
	run(ctx context.Context, input io.Reader, maxLine int, add func([]byte) error) (int64, error)
	tally() appended
}

// An appender makes each record a batch of its own, so that a backup can end at any of them.
// It does not wait for one before it takes the next, so they share commits.
type appender struct {
	log      *wal.Log
	appended // counts queued records too, until run returns

	allowsGaps bool
	warn       func(message string)
}

func newAppender(log *wal.Log) *appender {
	_, next := log.Bounds()
	return &appender{log: log, appended: appended{First: next, Next: next}}
}

func (a *appender) append(record []byte) error {
	if _, err := a.log.AppendAsync(record); err != nil {
		return err
	}
	a.Next++
	a.Records++
	return nil
}

func (a *appender) run(ctx context.Context, input io.Reader, maxLine int, add func([]byte) error) (int64, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	interruptible := &interruptibleReader{ctx: ctx, input: input}
	watched := readerFunc(func(p []byte) (int, error) {
		go a.stopIfLost(ctx, a.Next-1, stop)
		return interruptible.Read(p)
	})
	line, err := eachLine(newLineReader(watched, maxLine), add)

	failure := a.log.WaitDurable(context.Background(), a.Next-1)
	if failure == nil {
		return line, err
	}
	_, durable := a.log.Bounds()
	lost := int64(a.Next - durable) // no gap is among them, as Skip commits
	a.Records -= lost
	a.Next = durable
	return line - lost, failure
}

// stopIfLost keeps a failed commit from going unreported while the input is idle.
func (a *appender) stopIfLost(ctx context.Context, index uint64, stop func()) {
	if errors.Is(a.log.WaitDurable(ctx, index), wal.ErrFailed) {
		stop()
	}
}

// eachLine returns the number of the first line that add has not taken.
func eachLine(lines *lineReader, add func([]byte) error) (int64, error) {
	for number := int64(1); ; number++ {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return number, nil
		}
		if err != nil {
			return number, err
		}
		if err := add(line); err != nil {
			return number, err
		}
	}
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
