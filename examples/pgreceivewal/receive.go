package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"
)

// Commits wait while a synchronous standby is away, so the first retries are quick.
const (
	minRetry = 50 * time.Millisecond
	maxRetry = 5 * time.Second
)

// fatal is an error that connecting again cannot cure.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// ofStorage makes a failure of the directory fatal, since a second sync proves nothing after a
// failed one. A full disk can pass, and the next connection writes the whole segment again.
func ofStorage(err error) error {
	if err == nil || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return err
	}
	return fatal{err}
}

// errEndReached ends the work at --endpos.
var errEndReached = errors.New("reached the end position")

type receiver struct {
	config
	log     *slog.Logger
	archive *archive
	system  uint64 // the cluster's identifier, once there has been a connection

	slotIsNew bool // we made it, and no WAL has come through it yet
}

// receive streams until ctx ends, connecting again whenever the connection is lost.
func receive(ctx context.Context, cfg config, log *slog.Logger) (err error) {
	r := &receiver{config: cfg, log: log}
	if r.archive, err = openArchive(cfg.dir, cfg.method, cfg.gzipLevel, log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.archive.close()) }()
	for delay := minRetry; ; delay = min(2*delay, maxRetry) {
		began := time.Now()
		err := r.session(ctx)
		switch {
		case errors.As(err, new(fatal)):
			return errors.Join(err, r.dropNewSlot(ctx))
		case errors.Is(err, errEndReached) || ctx.Err() != nil:
			return nil
		case r.noLoop || r.system == 0: // a server that has never answered is most likely mistyped
			return err
		case time.Since(began) > maxRetry:
			delay = minRetry
		}
		log.Warn("disconnected", "cause", err, "retry_in", delay)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil
		}
	}
}

// session streams over one connection, from timeline to timeline. It always returns an error.
func (r *receiver) session(ctx context.Context) (err error) {
	s, err := connect(ctx, r.server)
	if err != nil {
		return err
	}
	defer s.close()
	if err := r.checkCluster(s); err != nil {
		return err
	}
	r.system = s.system
	if s.noSync, err = r.skipsSyncs(ctx, s); err != nil {
		return err
	}
	at, err := r.findStart(ctx, s)
	for err == nil {
		if err = r.fetchHistory(ctx, s, at.timeline); err != nil {
			return err
		}
		// As pg_receivewal does, it always writes a segment from its start.
		at.lsn -= at.lsn % s.segmentSize.bytes()
		r.log.Info("streaming", "from", at.lsn, "timeline", at.timeline)
		at, err = r.streamTimeline(ctx, s, at)
	}
	return err
}

func (r *receiver) checkCluster(s *server) error {
	if r.system != 0 && r.system != s.system {
		return fatal{fmt.Errorf("the server is now cluster %d, and was %d", s.system, r.system)}
	}
	return nil
}

// findStart prefers the directory's position to the slot's, and that to the server's.
func (r *receiver) findStart(ctx context.Context, s *server) (position, error) {
	// This comes before the slot: one that is made in a wrong cluster would fill its disk.
	at, found, err := r.archive.resume(s.cluster)
	if err != nil {
		return at, fatal{err}
	}
	if at.timeline > s.current.timeline {
		return at, fmt.Errorf("%s is on timeline %d, and the server only on %d", r.dir, at.timeline, s.current.timeline)
	}
	if r.slot != "" {
		if err := r.ensureSlot(ctx, s, at); err != nil {
			return at, err
		}
	}
	if !found {
		return s.oldestKept(ctx, r.slot)
	}
	if at.timeline == s.current.timeline {
		return at, nil
	}
	history, err := s.history(ctx, s.current.timeline)
	if err != nil {
		return at, err
	}
	// We may have been ahead of a standby that was promoted, which has nothing to send from there.
	if next, ok := successor(history, at.timeline, s.current.timeline); ok && next.lsn < at.lsn {
		r.log.Warn("the server left our timeline before the WAL that we have, which is kept", "timeline", at.timeline, "at", next.lsn)
		return next, nil
	}
	return at, nil
}

func (r *receiver) fetchHistory(ctx context.Context, s *server, timeline uint32) error {
	if timeline == 1 {
		return nil
	}
	history, err := s.history(ctx, timeline)
	if err != nil {
		return err
	}
	return ofStorage(r.archive.storeHistory(timeline, history))
}
