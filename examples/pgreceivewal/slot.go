package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// dropTimeout bounds the wait to take back a slot.
const dropTimeout = 10 * time.Second

// quoted needs to escape nothing, since a slot's name has been checked.
func quoted(slot string) string { return `"` + slot + `"` }

// manageSlot does the work of --create-slot or --drop-slot.
func manageSlot(ctx context.Context, cfg config, log *slog.Logger) error {
	command := "DROP_REPLICATION_SLOT " + quoted(cfg.slot)
	if cfg.createSlot { // like pg_receivewal's, it keeps no WAL until it is first used
		command = "CREATE_REPLICATION_SLOT " + quoted(cfg.slot) + " PHYSICAL"
	}
	log.Info("running", "command", command)
	err := runCommand(ctx, cfg, command)
	if cfg.ifNotExists && hasCode(err, duplicateObject) {
		return nil
	}
	return err
}

// runCommand uses a connection of its own.
func runCommand(ctx context.Context, cfg config, command string) error {
	s, err := connect(ctx, cfg.server)
	if err != nil {
		return err
	}
	defer s.close()
	return s.conn.Exec(ctx, command).Close()
}

// ensureSlot makes the slot if it is missing. The directory goes on from needed, which is zero if it is empty.
func (r *receiver) ensureSlot(ctx context.Context, s *server, needed position) error {
	// Asking first keeps an error out of the server's log at every connection.
	if row, err := s.readSlot(ctx, r.slot); err != nil || row[0] != "" {
		return err
	}
	if needed.timeline == s.current.timeline && needed.lsn > s.current.lsn {
		err := fmt.Errorf("%s goes on from %s, and the server's WAL ends at %s", r.dir, needed.lsn, s.current.lsn)
		if s.conn.ParameterStatus("in_hot_standby") == "off" { // only a standby catches up
			return fatal{err}
		}
		return err
	}
	_, err := s.queryRow(ctx, "CREATE_REPLICATION_SLOT "+quoted(r.slot)+" PHYSICAL RESERVE_WAL", 1)
	if hasCode(err, duplicateObject) {
		return nil
	}
	if err != nil {
		return err
	}
	r.slotIsNew = true
	kept, err := s.oldestKept(ctx, r.slot)
	r.log.Warn("created the slot, which did not exist", "slot", r.slot, "keeps_wal_from", kept.lsn)
	return err
}

// giveUp ends the work when the server has removed the WAL that comes next. A slot that was made
// for that WAL would only fill the server's disk.
func (r *receiver) giveUp(ctx context.Context, cause error) error {
	err := fmt.Errorf("%s needs WAL that the server no longer has; to go on after a gap, "+
		"use an empty directory and take a new base backup: %w", r.dir, cause)
	if !r.slotIsNew {
		return fatal{err}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dropTimeout)
	defer cancel()
	if failure := runCommand(ctx, r.config, "DROP_REPLICATION_SLOT "+quoted(r.slot)+" WAIT"); failure != nil {
		return fatal{errors.Join(err, fmt.Errorf("the new slot %s is left; use --drop-slot: %w", r.slot, failure))}
	}
	r.log.Warn("dropped the new slot", "slot", r.slot)
	return fatal{err}
}

// readSlot returns a slot's type, position and timeline, each empty if it is not known.
func (s *server) readSlot(ctx context.Context, slot string) ([]string, error) {
	row, err := s.queryRow(ctx, "READ_REPLICATION_SLOT "+quoted(slot), 3)
	if hasCode(err, syntaxError) { // before PostgreSQL 15
		return make([]string, 3), nil
	}
	return row, err
}

// oldestKept returns the position that a slot holds, or else the server's own.
func (s *server) oldestKept(ctx context.Context, slot string) (position, error) {
	if slot == "" {
		return s.current, nil
	}
	row, err := s.readSlot(ctx, slot)
	if err != nil || row[1] == "" {
		return s.current, err
	}
	return parsePosition(row[2], row[1])
}
