package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// readSize is more than a socket usually holds, so that one read takes all that has arrived.
	readSize = 1 << 20
	// busyWait is how long a stream waits in the kernel before it counts as idle.
	busyWait = 5 * time.Millisecond
	// yieldEvery is just under the 10 ms after which the runtime would preempt the stream's
	// goroutine, and then keep waking a thread to watch it.
	yieldEvery = 9 * time.Millisecond
)

// link lies under the driver, where it can tell whether more has arrived without waiting for it.
//
// It also keeps a busy stream away from Go's network poller and timers. Those wake other threads
// for each message, which costs a small machine about a tenth of its commits.
type link struct {
	input     *bufio.Reader // above any TLS
	frontend  *pgproto3.Frontend
	encrypted bool // TLS hands over a record at a time

	streaming context.Context // nil while the driver itself reads
	due       time.Time       // when a stream's read times out; zero is never
	peeking   bool
	yielded   time.Time
}

func (l *link) install(config *pgconn.Config) {
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		raw, err := conn.(syscall.Conn).SyscallConn() // the driver dials TCP or a Unix socket
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return &socket{conn, raw, l}, nil
	}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		l.input = bufio.NewReaderSize(r, readSize)
		l.frontend = pgproto3.NewFrontend(l.input, w)
		return l.frontend
	}
}

// arrived reports whether some of the next message is here.
func (l *link) arrived() bool {
	if l.frontend.ReadBufferLen() > 0 || l.input.Buffered() > 0 {
		return true
	}
	if !l.encrypted { // the last read took all that there was
		return false
	}
	l.peeking = true
	_, err := l.input.Peek(1) // the next read meets any real error again
	l.peeking = false
	return err == nil
}

type socket struct {
	net.Conn
	raw  syscall.RawConn
	link *link
}

// Read times out with os.ErrDeadlineExceeded, which TLS survives, unlike other errors.
func (s *socket) Read(p []byte) (int, error) {
	l := s.link
	if l.streaming == nil {
		return s.Conn.Read(p)
	}
	now, wait := time.Now(), busyWait
	switch {
	case l.streaming.Err() != nil || !l.due.IsZero() && now.After(l.due):
		return 0, os.ErrDeadlineExceeded
	case l.peeking:
		wait = 0
	case now.Sub(l.yielded) > yieldEvery:
		runtime.Gosched()
		l.yielded = now
	}
	n := 0
	if err := s.raw.Control(func(fd uintptr) { n = readSocket(fd, p, wait) }); n > 0 || err != nil {
		return n, err
	}
	if l.peeking {
		return 0, os.ErrDeadlineExceeded
	}
	return s.readIdle(p)
}

func (s *socket) readIdle(p []byte) (int, error) {
	// The context is asked second, since this may undo the deadline that its end has set.
	if err := s.SetReadDeadline(s.link.due); err != nil || s.link.streaming.Err() != nil {
		return 0, errors.Join(err, os.ErrDeadlineExceeded)
	}
	defer s.SetReadDeadline(time.Time{}) //nolint:errcheck // it fails only once closed
	return s.Conn.Read(p)
}
