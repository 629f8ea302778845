package main

import (
	"context"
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
	s, err := connect(ctx, cfg.server)
	if err != nil {
		return err
	}
	defer s.close()
	log.Info("running", "command", command)
	if err = s.conn.Exec(ctx, command).Close(); cfg.ifNotExists && hasCode(err, duplicateObject) {
		return nil
	}
	return err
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

// dropNewSlot takes back a slot that we made and could not use, which would only fill the server's disk.
func (r *receiver) dropNewSlot(ctx context.Context) error {
	if !r.slotIsNew {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dropTimeout)
	defer cancel()
	s, err := connect(ctx, r.server)
	if err == nil {
		defer s.close()
		if err = r.checkCluster(s); err == nil { // WAIT, as the server may not yet have seen us leave
			err = s.conn.Exec(ctx, "DROP_REPLICATION_SLOT "+quoted(r.slot)+" WAIT").Close()
		}
	}
	if err != nil {
		return fmt.Errorf("the new slot %s is left; use --drop-slot: %w", r.slot, err)
	}
	r.log.Warn("dropped the new slot", "slot", r.slot)
	return nil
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
