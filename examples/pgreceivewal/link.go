package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// readSize is more than a socket usually holds, so that one read takes all that has arrived.
const readSize = 1 << 20

// link lies under the driver, to tell whether more has arrived without waiting for it.
type link struct {
	polling bool

	input    *bufio.Reader // above any TLS
	frontend *pgproto3.Frontend
}

func (l *link) install(config *pgconn.Config) {
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return pollable{conn, &l.polling}, nil
	}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		l.input = bufio.NewReaderSize(r, readSize)
		l.frontend = pgproto3.NewFrontend(l.input, w)
		return l.frontend
	}
}

// arrived reports whether some of the next message is here.
func (l *link) arrived() bool {
	if l.frontend.ReadBufferLen() > 0 {
		return true
	}
	l.polling = true
	_, err := l.input.Peek(1) // the next read meets any real error again
	l.polling = false
	return err == nil
}

// pollable is a connection whose reads time out at once while *polling is set.
type pollable struct {
	net.Conn
	polling *bool
}

func (c pollable) Read(p []byte) (n int, err error) {
	socket, ok := c.Conn.(syscall.Conn)
	if !*c.polling || !ok {
		return c.Conn.Read(p)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var readErr error
	err = raw.Control(func(fd uintptr) { n, readErr = readSocket(fd, p) })
	if errors.Join(err, readErr) != nil || n <= 0 {
		return 0, os.ErrDeadlineExceeded // which, unlike other errors, TLS survives
	}
	return n, nil
}
