package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes that matter here.
const (
	duplicateObject = "42710"
	syntaxError     = "42601"
	unusableSlot    = "55000" // it has been invalidated, or is logical
	undefinedFile   = "58P01" // a segment has been removed
)

// server is a physical replication connection.
type server struct {
	cluster
	current position // the end of its WAL, as last heard

	conn *pgconn.PgConn
	link *link

	noSync bool // --no-sync holds for this connection
}

func connect(ctx context.Context, config *pgconn.Config) (s *server, err error) {
	s, config = &server{link: new(link)}, config.Copy()
	s.link.install(config)
	refusePlainAfterRejection(config)
	if s.conn, err = pgconn.ConnectConfig(ctx, config); err != nil {
		return nil, err
	}
	_, s.link.encrypted = s.conn.Conn().(*tls.Conn)
	if err := s.identify(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *server) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.conn.Close(ctx) // the server has been told all that matters
}

func (s *server) identify(ctx context.Context) error {
	identity, err := pglogrepl.IdentifySystem(ctx, s.conn)
	if err != nil {
		return err
	}
	s.current = position{uint32(identity.Timeline), identity.XLogPos}
	if s.system, err = strconv.ParseUint(identity.SystemID, 10, 64); err != nil {
		return fmt.Errorf("the server's system identifier: %w", err)
	}
	size, err := s.queryRow(ctx, "SHOW wal_segment_size", 1)
	if err != nil {
		return err
	}
	if s.segmentSize, err = parseSegmentSize(size[0]); err != nil {
		return err
	}
	// The group may read our files if it may read the server's.
	mode, err := s.queryRow(ctx, "SHOW data_directory_mode", 1)
	if s.mode = 0o600; err == nil && mode[0] == "0750" {
		s.mode = 0o640
	}
	return err
}

// queryRow runs a command that answers with one row, of at least so many columns. NULL is "".
func (s *server) queryRow(ctx context.Context, command string, columns int) (row []string, err error) {
	results, err := s.conn.Exec(ctx, command).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", command, err)
	}
	if len(results) == 0 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) < columns {
		return nil, fmt.Errorf("%s: the answer is not one row of %d columns", command, columns)
	}
	for _, value := range results[0].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

func hasCode(err error, code string) bool {
	var refusal *pgconn.PgError
	return errors.As(err, &refusal) && refusal.Code == code
}

func parsePosition(timeline, lsn string) (position, error) {
	number, timelineErr := strconv.ParseUint(timeline, 10, 32)
	at, err := pglogrepl.ParseLSN(lsn)
	return position{uint32(number), at}, errors.Join(timelineErr, err)
}

func (s *server) history(ctx context.Context, timeline uint32) ([]byte, error) {
	result, err := pglogrepl.TimelineHistory(ctx, s.conn, int32(timeline))
	return result.Content, err
}
