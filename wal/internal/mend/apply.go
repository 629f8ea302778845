package mend

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// keptPrefix starts the name of a directory that keeps the files as they were.
const keptPrefix = "salvage-"

// needed reports whether apply would change a byte.
func (p *Plan) needed() bool { return p.closes() || len(p.Unsound) > 0 || p.badSlot }

// closes reports whether apply changes what the log holds, and so leaves it closed and without a buffer.
func (p *Plan) closes() bool { return len(p.Damage) > 0 || len(p.Healed) > 0 }

// apply carries the Plan out, and returns the directory that keeps the files as they were, if keeps
// is set and a record could be affected. The caller holds the writer's lock.
//
// The control file goes first. It fixes the log's end, and from then on
// each hole is plain damage until it is mended. So after a crash the log is salvaged again.
func (p *Plan) apply(ctx context.Context, keeps bool) (kept string, err error) {
	if !p.closes() {
		p.next = *p.State
	}
	if err := p.confirm(); err != nil {
		return "", err
	}
	if !p.closes() {
		return "", p.tidy(ctx)
	}
	var dropped []uint64
	for _, sequence := range p.sequences {
		if !p.stays(sequence) {
			dropped = append(dropped, sequence)
		}
	}
	touched, dir := p.touched(), p.log.Dir
	if keeps {
		// The epoch in the name makes a second attempt add to what the first one kept.
		kept = dir.Join(fmt.Sprint(keptPrefix, p.State.Epoch))
		err := keepFiles(ctx, p.log, kept, p.State.Log, slices.Concat(touched, dropped))
		if vfs.IsFull(err) {
			err = fmt.Errorf("%w; free some, or keep no copy (NoCopy, or --no-copy)", err)
		}
		if err != nil {
			return "", err
		}
		if err := dir.SyncDir(kept); err != nil {
			return "", err
		}
	}
	if err := p.syncTail(ctx); err != nil {
		return kept, err
	}
	needKeys(&p.next, p.runs)
	if err := store.Overwrite(dir, &p.next, p.log.Mode); err != nil {
		return kept, err
	}
	for _, sequence := range dropped {
		_ = dir.Remove(p.path(sequence)) // what stays is garbage for the next Open
	}
	if err := p.mend(ctx, touched, p.runs, p.bridges); err != nil {
		return kept, err
	}
	if err := p.reindex(&p.next, p.next.Checkpoint); err != nil {
		return kept, err
	}
	return kept, p.grow(ctx)
}

// confirm makes durable the segments that look sound. An earlier attempt may have mended them, and
// died with that in the page cache alone.
func (p *Plan) confirm() error {
	touched := p.touched()
	for _, sequence := range p.sequences {
		if _, mended := slices.BinarySearch(touched, sequence); mended || !p.stays(sequence) {
			continue
		}
		if err := store.Patch(p.log.Dir, p.path(sequence), func(*vfs.File) error { return nil }); err != nil {
			return err
		}
	}
	return p.log.Dir.SyncDir(p.log.Dir.Path())
}

// tidy is apply for a log without damage.
func (p *Plan) tidy(ctx context.Context) (err error) {
	if p.badSlot {
		err = store.Overwrite(p.log.Dir, p.State, p.log.Mode)
	} else {
		err = p.syncControl()
	}
	if err == nil {
		err = p.mend(ctx, p.touched(), nil, nil)
	}
	if err != nil {
		return err
	}
	if err := p.reindex(p.State, p.End); err != nil || !p.recounts || !p.State.Clean || p.State.Updating {
		return err
	}
	return p.settle(ctx, *p.State, false) // an earlier attempt may have got no further
}

// syncControl is confirm for the control file.
func (p *Plan) syncControl() error {
	file, err := store.Open(p.log.Dir, true)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (p *Plan) path(sequence uint64) string { return p.log.Path(p.State, sequence) }

func (p *Plan) stays(sequence uint64) bool {
	return p.next.InRange(sequence)
}

// touched returns the segments that stay and are written, in order.
func (p *Plan) touched() []uint64 {
	all := slices.AppendSeq(slices.Collect(maps.Keys(p.Unsound)), maps.Keys(p.log.Headers))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(sequence uint64) bool { return !p.stays(sequence) })
}

// syncTail makes the last records of a crashed log durable in their segment, as the new checkpoint
// vouches for them. They may be only in the buffer or the page cache.
func (p *Plan) syncTail(ctx context.Context) error {
	last, from := p.End.Segment, p.Unsynced()
	if p.rebuilt && p.State.Clean {
		from = format.DataStart
	}
	catalog := p.log.Catalog(p.State, p.End)
	defer catalog.Close()
	header, err := catalog.Header(catalog.View(), last)
	if err != nil || from >= p.End.Offset || !p.stays(last) {
		return segment.ExceptDamage(err)
	}
	// Without a buffer this must wait: it could make the damage look like a torn tail.
	if p.log.Source.Attached() {
		if err := store.Restore(ctx, p.log.Dir, header, p.State.Owner, p.log.Mode); err != nil {
			return err
		}
	}
	return store.Patch(p.log.Dir, p.path(last), func(file *vfs.File) error {
		return store.CopyReadable(ctx, file, catalog.Bytes(catalog.View(), last), from, p.End.Offset)
	})
}
