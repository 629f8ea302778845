package store

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
)

// The ends of a writer. Package wal documents them.
var (
	ErrFailed       = errors.New("log has failed and must be reopened")
	ErrClosed error = closedError{}
)

type closedError struct{}

func (closedError) Error() string { return "log is closed" }
func (closedError) Unwrap() error { return fs.ErrClosed }

// Latch remembers why a log takes no more changes. It is safe for concurrent use.
type Latch struct {
	ended   atomic.Pointer[error] // ErrClosed, or the first failure
	failure atomic.Pointer[error]
	done    chan struct{}
}

// NewLatch returns the Latch of a log that takes changes.
func NewLatch() *Latch { return &Latch{done: make(chan struct{})} }

// Err returns why the log takes no more changes, or nil.
func (l *Latch) Err() error { return load(&l.ended) }

// Failure returns the first failure, also after Shut, or nil.
func (l *Latch) Failure() error { return load(&l.failure) }

// Done is closed once there is an Err.
func (l *Latch) Done() <-chan struct{} { return l.done }

// Fail ends the log because of a failed write or sync, and returns the error for callers.
func (l *Latch) Fail(cause error) error {
	err := fmt.Errorf("%w: %w", ErrFailed, cause)
	l.failure.CompareAndSwap(nil, &err)
	if l.ended.CompareAndSwap(nil, &err) {
		close(l.done)
	}
	return err
}

// Shut makes ErrClosed the Err.
func (l *Latch) Shut() {
	if l.ended.Swap(&ErrClosed) == nil {
		close(l.done)
	}
}

func load(p *atomic.Pointer[error]) error {
	if err := p.Load(); err != nil {
		return *err
	}
	return nil
}

// Guard ends a writer whose control file is no longer its own.
type Guard struct {
	Control *Control
	Latch   *Latch
}

// Check returns the writer's failure if that has happened.
func (g Guard) Check() error {
	if err := g.Control.CheckOwn(); err != nil {
		return g.Latch.Fail(err)
	}
	return nil
}
