package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// maxPending bounds memory, and how long a backlog goes unreported.
const maxPending = 4 << 20

// postgresEpoch is where the protocol's clock starts.
var postgresEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// stream is one START_REPLICATION command.
type stream struct {
	*receiver
	source *server
	out    writer

	copying   bool // the server is sending WAL, and takes status updates
	statusDue bool // even if nothing new is durable
	next      position
	status    pgproto3.CopyData
}

// streamTimeline receives from start to the end of its timeline, and returns where the next begins.
func (r *receiver) streamTimeline(ctx context.Context, source *server, start position) (next position, err error) {
	s := &stream{receiver: r, source: source}
	s.out = writer{archive: r.archive, noSync: source.noSync, durable: start.lsn, written: start}
	command := fmt.Sprintf("PHYSICAL %s TIMELINE %d", start.lsn, start.timeline)
	if r.slot != "" {
		command = "SLOT " + quoted(r.slot) + " " + command
	}
	conn := source.conn.Conn()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	source.link.streaming, source.link.due = ctx, time.Time{}
	defer func() { source.link.streaming = nil }()
	if err = s.send(&pgproto3.Query{String: "START_REPLICATION " + command}); err == nil {
		err = s.run(ctx)
	}
	// What has arrived is kept even if the server is gone: it may be the last copy.
	failure := errors.Join(s.out.flush(), ofStorage(s.out.close()))
	progressed := s.out.written != start
	r.slotIsNew = r.slotIsNew && !progressed
	if failure != nil {
		return next, failure
	}
	if !progressed && hasCode(err, undefinedFile) { // in mid-stream, a promotion can cause that in passing
		return next, fatal{fmt.Errorf("%s needs WAL that the server no longer has; to go on after a gap, "+
			"use an empty directory and take a new base backup: %w", r.dir, err)}
	}
	if !progressed && r.slot != "" && hasCode(err, unusableSlot) {
		return next, fatal{fmt.Errorf("the server cannot stream from slot %s; if the slot has lost its WAL, "+
			"use --drop-slot and start again: %w", r.slot, err)}
	}
	if err == nil && s.next.timeline <= start.timeline {
		err = errors.New("the server ended the stream, and named no later timeline")
	}
	if err == nil && s.next.lsn > s.out.written.lsn {
		err = fmt.Errorf("the server ended timeline %d at %s, before the next begins at %s", start.timeline, s.out.written.lsn, s.next.lsn)
	}
	return s.next, err
}

func (s *stream) run(ctx context.Context) error {
	for {
		message, err := s.source.link.frontend.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.statusDue, err = true, s.scheduleStatus(ctx)
		}
		if _, ready := message.(*pgproto3.ReadyForQuery); ready || err != nil {
			return err
		}
		if err := s.handle(ctx, message); err != nil {
			return err
		}
		// One sync covers all that has arrived.
		if s.copying && (s.statusDue || len(s.out.pending) >= maxPending || !s.source.link.arrived()) {
			if err := s.acknowledge(); err != nil {
				return err
			}
		}
	}
}

// scheduleStatus makes a read time out when the next status update is due. The end of ctx times it out too.
func (s *stream) scheduleStatus(ctx context.Context) error {
	if s.statusInterval > 0 {
		s.source.link.due = time.Now().Add(s.statusInterval)
	}
	return ctx.Err()
}

func (s *stream) handle(ctx context.Context, message pgproto3.BackendMessage) (err error) {
	switch message := message.(type) {
	case *pgproto3.CopyBothResponse:
		// Without an update at once, an idle standby would not become synchronous.
		s.copying, s.statusDue = true, true
		return s.scheduleStatus(ctx)
	case *pgproto3.CopyData:
		return s.handleData(message.Data)
	case *pgproto3.CopyDone: // the timeline has ended
		if err := s.acknowledge(); err != nil {
			return err
		}
		s.copying = false
		return s.send(&pgproto3.CopyDone{})
	case *pgproto3.DataRow:
		if len(message.Values) < 2 {
			return errors.New("the server named the next timeline without its position")
		}
		s.next, err = parsePosition(string(message.Values[0]), string(message.Values[1]))
	case *pgproto3.CommandComplete:
		if s.copying {
			return errors.New("the server has shut down")
		}
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(message)
	}
	return err
}

func (s *stream) handleData(data []byte) error {
	switch {
	case len(data) == 0:
		return errors.New("the server sent an empty message")
	case data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		s.statusDue = s.statusDue || keepalive.ReplyRequested
		return err
	case data[0] != pglogrepl.XLogDataByteID:
		return fmt.Errorf("the server sent a message of unknown type %q", data[0])
	}
	wal, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return err
	}
	if wal.WALStart != s.out.received() {
		return fmt.Errorf("the server sent WAL for %s in place of %s", wal.WALStart, s.out.received())
	}
	s.source.current.lsn = max(s.source.current.lsn, wal.ServerWALEnd)
	s.out.add(wal.WALData)
	return nil
}

// acknowledge stores what has arrived, and only then tells the server.
func (s *stream) acknowledge() error {
	if len(s.out.pending) == 0 && !s.statusDue {
		return nil
	}
	if err := s.out.flush(); err != nil {
		return err
	}
	if s.statusDue { // a server that is shutting down asks until all its WAL is flushed
		if err := s.out.sync(); err != nil {
			return err
		}
	}
	s.statusDue = false
	written := s.out.written.lsn
	// Written, flushed, applied, the time, and whether to reply. Nothing is ever applied here, which
	// pglogrepl's own status update cannot say.
	b := append(s.status.Data[:0], pglogrepl.StandbyStatusUpdateByteID)
	for _, field := range []uint64{uint64(written), uint64(s.out.durable), 0, uint64(time.Since(postgresEpoch).Microseconds())} {
		b = binary.BigEndian.AppendUint64(b, field)
	}
	s.status.Data = append(b, 0)
	err := s.send(&s.status)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		err = nil // the server's last WAL, and its reason for leaving, may still wait to be read
	}
	// A record that starts exactly at the end position is received too, if there is one yet.
	if s.end != 0 && (written > s.end || written == s.end && written >= s.source.current.lsn) {
		return errEndReached
	}
	return err
}

func (s *stream) send(message pgproto3.FrontendMessage) error {
	s.source.link.frontend.Send(message)
	return s.source.link.frontend.Flush()
}
