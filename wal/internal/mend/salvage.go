// Package mend checks a log, and makes a damaged one whole again. Repair cuts it at the damage. Salvage heals what
// backups provably hold, keeps every intact record where it is, and turns the rest into gaps.
package mend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Plan is what a log needs. Making one changes nothing.
type Plan struct {
	*Report
	// Bounds are the log's afterwards.
	Bounds          format.Range
	GivenUp, Healed []format.Range
	Kept            string // the directory that has the files as they were

	log       recovery.Files
	sequences []uint64 // of the segments in the directory
	runs      []run    // what backups heal
	bridges   bridges  // over what they do not
	rebuilt   bool     // the control file is lost
	minEpoch  uint64   // and the highest epoch of which there is any sign
	badSlot   bool
	recounts  bool // the logical offsets are made exact

	next   format.Control // the log's state while it is mended
	growth growth         // what it gains at its ends after that
}

// Request says how to salvage a log.
type Request struct {
	Backups        []*segment.Catalog
	NoCopy, DryRun bool
	Progress       func(done, total int64)
}

// Salvage returns the log's Plan, if it could make one, and carries it out.
func Salvage(ctx context.Context, files recovery.Files, request Request) (*Plan, error) {
	lock := store.LazyLock{Dir: files.Dir, Mode: files.Mode}
	defer lock.Release()
	if !request.DryRun {
		if err := lock.TakeIfPresent(); err != nil {
			return nil, err
		}
	}
	for {
		if store.HasOtherWriter(files.Dir, lock.Held()) {
			return nil, fmt.Errorf("%w; stop it first", store.ErrLocked)
		}
		p, err := prepare(ctx, files, request.Backups, request.Progress)
		if err != nil || request.DryRun || !lock.Held() && !p.needed() {
			return p, err
		}
		if !lock.Held() { // a writer may come before the lock is taken, so the check is made again
			if err := lock.Take(); err != nil {
				return nil, err
			}
			continue
		}
		p.Kept, err = p.apply(ctx, !request.NoCopy)
		if err != nil || !p.closes() || p.State.Buffer.Home == "" {
			return p, err
		}
		return p, files.Source.ReleaseBound(p.State)
	}
}

// prepare checks a log that has no writer.
func prepare(
	ctx context.Context, log recovery.Files, backups []*segment.Catalog, progress func(done, total int64),
) (*Plan, error) {
	p := &Plan{log: log, recounts: len(backups) > 0}
	names, err := log.Dir.ReadDir(log.Dir.Path())
	if err != nil {
		return nil, err
	}
	state, lost, err := p.loadControl()
	if err != nil {
		return nil, err
	}
	id, err := identify(log, state, names)
	if err != nil {
		return nil, err
	}
	p.sequences = id.Sequences(names)
	if err := sameLog(id, backups); err != nil {
		return nil, err
	}
	mended, err := p.mendHeaders(ctx, id, state, backups)
	if err != nil {
		return nil, err
	}
	if lost == nil {
		if p.Report, err = inspect(ctx, p.log, state, progress); err != nil {
			return nil, err
		}
		if p.Stale() != nil {
			lost = p.Refusal
		}
	}
	if lost != nil {
		if err := p.rebuild(ctx, id, state, progress); err != nil {
			return nil, err
		}
		p.Damage = append([]*format.Damage{lost}, p.Damage...)
	}
	p.noteMended(mended)
	if err := p.decide(ctx, backups); err != nil {
		return nil, err
	}
	return p, nil
}

// loadControl returns the log's state, or else the damage of its control file.
func (p *Plan) loadControl() (state *format.Control, lost *format.Damage, err error) {
	file, err := store.Open(p.log.Dir, false)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &format.Damage{Path: p.log.Dir.Join(format.ControlName), Reason: "missing control file"}, nil
	case errors.As(err, &lost):
		return nil, lost, nil
	case err != nil:
		return nil, nil, err
	}
	p.badSlot = file.SlotDamage() != nil
	return file.State(), nil, file.Close()
}
