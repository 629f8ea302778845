package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/log/segment"
)

// MaxDamage is the most places that a Survey lists.
const MaxDamage = 1000

// Survey is the result of checking every record of a log.
type Survey struct {
	State    *format.Control
	Next     uint64          // the index after the last record known to have been durable
	Cut      format.Position // after the last record before the first damage
	Damage   []*format.Damage
	Warnings []string // faults that cost no record

	plan Plan
	pace Pace
}

// Pace says how a Survey reads.
type Pace struct {
	KeepCache bool
	Progress  func(done, total int64) // may be nil
}

// progressStep is how many bytes a Survey checks between two reports.
const progressStep = 1 << 20

// Inspect surveys the log in dir, which may have a live writer, and gives the Survey to use.
// Inspect itself changes nothing.
func Inspect(ctx context.Context, dir, bufferPath string, file *control.File, pace Pace, use func(*Survey) error) error {
	o := Observer{dir: dir, bufferPath: bufferPath, control: file, hints: control.Hints{Dir: dir}}
	defer func() { _, _ = o.hints.Close(), o.detach() }()
	for {
		s, err := o.survey(ctx, pace)
		if err != nil {
			return err
		}
		// A truncation that overtakes the walk looks like damage.
		now, err := file.Reload()
		if err != nil {
			return err
		}
		if len(s.Damage) == 0 || now.Epoch == s.State.Epoch && !s.Cut.Before(now.First) {
			return use(s)
		}
	}
}

func (o *Observer) survey(ctx context.Context, pace Pace) (*Survey, error) {
	state, end, err := o.look()
	var tail *format.Damage
	if err != nil && (!errors.As(err, &tail) || state == nil) {
		return nil, err
	}
	s := &Survey{State: state, Next: end.Index, plan: o.plan, pace: pace}
	if tail != nil {
		if tail.Buffer {
			_ = o.detach() // the segments are all that there is
		}
		if err := s.plan.salvage(o.dir, state, o.buffer); err != nil {
			return nil, err
		}
		end, s.Next = s.plan.End, max(s.plan.End.Index, s.plan.reach)
	}
	if damage := o.control.SlotDamage(); damage != nil {
		s.Warnings = append(s.Warnings, damage.Error()+"; the other slot stands in for it")
	}
	if err := s.walk(ctx, o.dir, o.buffer, end); err != nil {
		return nil, err
	}
	if tail != nil && !slices.ContainsFunc(s.Damage, func(d *format.Damage) bool { return d.Path == tail.Path }) {
		s.Damage = append(s.Damage, tail)
	}
	return s, nil
}

// walk checksums the records before end, and goes on past damage wherever it can.
func (s *Survey) walk(ctx context.Context, dir string, buffer *ring.Ring, end format.Position) error {
	catalog := segment.NewCatalog(dir, s.State, end)
	defer catalog.Close()
	catalog.SetBuffer(buffer)
	v := catalog.View()
	cursor := catalog.Cursor(v, s.State.First)
	if !s.pace.KeepCache {
		cursor.Tidy()
		defer cursor.Repay()
	}
	s.Cut = s.State.First
	due := s.Cut.Volume
	for at := s.State.First; at.Before(end) && len(s.Damage) < MaxDamage; at = cursor.Position() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if at.Volume >= due {
			due = at.Volume + progressStep
			s.report(at, end)
		}
		h, err := cursor.Header()
		passable := err == nil
		if passable {
			_, err = cursor.Verify(h)
			cursor.Pass(h)
		}
		var damage *format.Damage
		switch {
		case errors.As(err, &damage):
			s.Damage = append(s.Damage, damage)
		case err != nil:
			return err
		case h.Flags&format.Seal != 0:
			s.checkIndex(catalog, at.Segment)
		case len(s.Damage) == 0:
			s.Cut = cursor.Position()
		}
		if !passable {
			cursor.MoveTo(v, s.resumption(catalog, at, end))
		}
	}
	s.report(end, end)
	return nil
}

func (s *Survey) report(at, end format.Position) {
	if first := s.State.First.Volume; s.pace.Progress != nil {
		s.pace.Progress(int64(at.Volume-first), int64(end.Volume-first))
	}
}

func (s *Survey) checkIndex(catalog *segment.Catalog, sequence uint64) {
	if !catalog.Indexed(catalog.View(), sequence) && len(s.Warnings) < MaxDamage {
		s.Warnings = append(s.Warnings, fmt.Sprintf("the index of %s is unusable, which only slows reads", catalog.Path(sequence)))
	}
}

// resumption returns the first known position after at.
func (s *Survey) resumption(catalog *segment.Catalog, at, end format.Position) format.Position {
	if next, ok := catalog.Following(catalog.View(), at); ok && next.Before(end) {
		return next
	}
	if at.Before(s.State.Checkpoint) {
		return s.State.Checkpoint
	}
	return end
}
