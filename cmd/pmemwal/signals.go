package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// signalEcho is how soon a second signal is still the first: timeout(1) sends its signal
	// to the process, and then again to the process group.
	signalEcho = 50 * time.Millisecond
	// signalLag is how long a signal may take to end the context.
	signalLag = 20 * time.Millisecond
	// outputGrace is how long an interrupted command waits for its reader to take a write.
	outputGrace = time.Second
)

var errInterrupted = errors.New("interrupted")

// watchSignals returns a context that Ctrl-C, SIGTERM or SIGHUP ends. A second signal kills. A closed
// pipe becomes an error from Write, so that it cannot take the place of the exit status.
func watchSignals() context.Context {
	signal.Ignore(syscall.SIGPIPE)
	ending := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		ending = append(ending, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), ending...)
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })
	return ctx
}

// transfer runs a Read or Write, which nothing portable can cancel, and abandons it if it
// outlasts ctx by grace. An abandoned call still owns p.
func transfer(ctx context.Context, grace time.Duration, call func([]byte) (int, error), p []byte) (int, error) {
	var n int
	var err error
	returned := make(chan struct{})
	go func() {
		n, err = call(p)
		close(returned)
	}()
	select {
	case <-returned:
	case <-ctx.Done():
		select {
		case <-returned:
		case <-time.After(grace):
			return 0, errInterrupted
		}
	}
	return n, err
}

// An interruptibleReader fails once ctx ends, even while it waits for input.
type interruptibleReader struct {
	ctx     context.Context
	input   io.Reader
	midLine bool
}

func (r *interruptibleReader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, errInterrupted
	}
	n, err := transfer(r.ctx, 0, r.input.Read, p)
	if n > 0 {
		r.midLine = p[n-1] != '\n'
	}
	// Ctrl-C also kills whatever feeds the pipe, whose end may arrive before the signal.
	// The line that this cuts short must not pass for a last line without a newline.
	if r.midLine && errors.Is(err, io.EOF) {
		select {
		case <-r.ctx.Done():
			return n, errInterrupted
		case <-time.After(signalLag):
		}
	}
	return n, err
}

// An interruptibleWriter gives up on a reader that has stalled, once ctx ends.
type interruptibleWriter struct {
	ctx    context.Context
	output io.Writer
}

func (w interruptibleWriter) Write(p []byte) (int, error) {
	return transfer(w.ctx, outputGrace, w.output.Write, p)
}
