package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/segment"
)

// MaxDamage is the most places that a Report lists.
const MaxDamage = 1000

// Report is the result of checking every record of a log.
type Report struct {
	State    *format.Control
	Next     uint64          // the index after the last record known to have been durable
	Cut      format.Position // after the last record before the first damage
	Damage   []*format.Damage
	Warnings []string // faults that cost no record

	log      Log
	plan     Plan
	progress func(done, total int64)
}

// progressStep is how many bytes are checked between two calls of progress.
const progressStep = 1 << 20

// Verify checks every record of the log, which may have a live writer, and gives the Report to
// use. It changes nothing itself. progress may be nil.
func (l Log) Verify(ctx context.Context, progress func(done, total int64), use func(*Report) error) error {
	defer l.dropBehind()()
	f := Follower{log: l, ends: control.EndReader{Dir: l.Dir}}
	defer f.ends.Close() //nolint:errcheck // only read
	for {
		r, err := f.verify(ctx, progress)
		if err != nil {
			return err
		}
		// A truncation that overtakes the walk looks like damage, and a new segment like a stale control file.
		now, err := l.Control.Reload()
		if err != nil {
			return err
		}
		if len(r.Damage) > 0 && (now.Epoch != r.State.Epoch || r.Cut.Before(now.First) || now != r.State && r.Stale() != nil) {
			continue
		}
		// So does a directory that is being deleted.
		if err := l.Control.CheckPath(); err != nil {
			return err
		}
		return use(r)
	}
}

func (f *Follower) verify(ctx context.Context, progress func(done, total int64)) (*Report, error) {
	state, end, err := f.findEnd()
	var tail *format.Damage
	if err != nil && (!errors.As(err, &tail) || state == nil) {
		return nil, err
	}
	r := &Report{State: state, Next: end.Index, log: f.log, plan: f.plan, progress: progress}
	if tail != nil {
		if tail.Buffer {
			_ = f.log.Source.Close() // the segments are all that there is
		}
		if r.plan, err = f.log.scanDamaged(state); err != nil {
			return nil, err
		}
		end, r.Next = r.plan.End, max(r.plan.End.Index, r.plan.reach)
		// A missing file or buffer may have kept the first scan from getting this far.
		names, err := f.log.Dir.ReadDir(f.log.Dir.Path())
		if err == nil {
			err = f.log.checkCurrent(state, state.Log.Sequences(names), end)
		}
		if err != nil && !errors.As(err, &tail) {
			return nil, err
		}
	}
	if damage := f.log.Control.SlotDamage(); damage != nil {
		r.Warnings = append(r.Warnings, damage.Error()+"; the other slot stands in for it")
	}
	if err := r.walk(ctx, end); err != nil {
		return nil, err
	}
	if tail != nil && !slices.ContainsFunc(r.Damage, func(d *format.Damage) bool { return d.Path == tail.Path }) {
		r.Damage = append(r.Damage, tail)
	}
	return r, nil
}

// walk checksums the records before end, and goes on past damage wherever it can.
func (r *Report) walk(ctx context.Context, end format.Position) error {
	catalog := segment.NewCatalog(r.log.Dir, r.State, end, r.log.Source)
	defer catalog.Close()
	v := catalog.View()
	cursor := catalog.Cursor(v, r.State.First, segment.CursorOptions{DropBehind: !r.log.KeepCache})
	defer cursor.Close()
	r.Cut = r.State.First
	due := r.Cut.Logical
	for at := r.State.First; at.Before(end) && len(r.Damage) < MaxDamage; at = cursor.Position() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if at.Logical >= due {
			due = at.Logical + progressStep
			r.tellProgress(at, end)
		}
		h, err := cursor.Header()
		passable := err == nil
		if h.Epoch > r.State.Epoch {
			err = r.log.staleControl(h, at)
		}
		if passable {
			_, err = cursor.Verify(h)
			cursor.Pass(h)
		}
		var damage *format.Damage
		switch {
		case errors.As(err, &damage):
			r.Damage = append(r.Damage, damage)
		case err != nil:
			return err
		case h.Flags&format.Seal != 0:
			r.checkIndex(catalog, at.Segment)
		case len(r.Damage) == 0:
			r.Cut = cursor.Position()
		}
		if !passable {
			cursor.MoveTo(v, r.resumption(catalog, at, end))
		}
	}
	r.tellProgress(end, end)
	return nil
}

// Stale returns the damage of a control file that is out of date, or nil.
func (r *Report) Stale() error {
	if at := slices.IndexFunc(r.Damage, func(d *format.Damage) bool { return d.Stale }); at >= 0 {
		return r.Damage[at]
	}
	return nil
}

func (r *Report) tellProgress(at, end format.Position) {
	if first := r.State.First.Logical; r.progress != nil {
		r.progress(int64(at.Logical-first), int64(end.Logical-first))
	}
}

func (r *Report) checkIndex(catalog *segment.Catalog, sequence uint64) {
	if !catalog.Indexed(catalog.View(), sequence) && len(r.Warnings) < MaxDamage {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the index of %s is unusable, which only slows reads", catalog.Path(sequence)))
	}
}

// resumption returns the first known position after at.
func (r *Report) resumption(catalog *segment.Catalog, at, end format.Position) format.Position {
	if next, ok := catalog.Following(catalog.View(), at); ok && next.Before(end) {
		return next
	}
	if at.Before(r.State.Checkpoint) {
		return r.State.Checkpoint
	}
	return end
}
