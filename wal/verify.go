package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Range is the indexes from First up to but not including Next.
type Range struct{ First, Next uint64 }

// Report is what Verify, Repair or Salvage found.
type Report struct {
	// First and Next are the log's bounds: for Repair and Salvage, the new ones.
	First, Next uint64
	// Damage lists the damaged places in the log's order, up to 1,000 of them. A torn tail after
	// a crash is not damage.
	Damage []*CorruptionError
	// LostFrom up to but not including LostTo are the indexes that Repair drops, or would. They
	// are equal if it drops none. Damage at the end can hide that there were more.
	LostFrom, LostTo uint64
	// Lost are the indexes whose records are gone: for Verify those that are damaged, and for Repair
	// and Salvage those that are given up. Healed are those that Salvage takes from backups. Gaps are
	// those that already had no records. Each list is in order, and no index is in two. Damage
	// can hide where a gap begins or ends, and its indexes then count as Lost.
	Lost, Healed, Gaps []Range
	// Warnings describe faults that cost no record, such as damage to one of two copies, and
	// consequences that the other fields do not show.
	Warnings []string
	// Kept is the directory, inside the log's, where Repair or Salvage put the files as they were
	// before. Only a later Salvage reads it, to heal the log's front, and it can be deleted.
	Kept string
}

// Verify checksums every record of the log in dir. It changes nothing, and works beside a live
// writer. Damage is in the report; an error means that the check could not be made.
func Verify(ctx context.Context, dir string, opts *Options) (report Report, err error) {
	l, err := locate(dir, existing(opts))
	defer l.finish("verify", &err)
	if err == nil {
		l.control, err = store.Open(l.dir, false)
	}
	if err == nil {
		err = l.files().Verify(ctx, l.options.Progress, func(s *recovery.Report) error {
			report = reportOf(s)
			return nil
		})
	}
	var damage *format.Damage
	if errors.As(err, &damage) { // to the control file
		report.Damage, err = []*CorruptionError{corruption(damage)}, nil
	}
	return report, err
}

// finish releases a Log that was opened for one call. Deferred, it does so even if a callback panics.
func (l *Log) finish(op string, err *error) { *err = l.wrap(op, errors.Join(*err, l.release())) }

// Repair cuts the log in dir at its first damaged record, so that it opens and reads again, and
// keeps the bytes that it cuts. It changes nothing in a log without damage. It needs the writer's
// lock and the log's Owner. A log that it cuts is rolled back. If it is interrupted, run it again.
// It lets go of a buffer that is lost, and so of any
// records that were only there.
//
// A log whose control file is lost, out of date or damaged in both its slots cannot be repaired: nothing
// else says which records are live. That is ErrCorrupt.
//
// Salvage loses less, and gives no index out again.
func Repair(ctx context.Context, dir string, opts *Options) (_ Report, err error) {
	l, err := locate(dir, existing(opts))
	defer l.finish("repair", &err)
	if err != nil {
		return Report{}, err
	}
	return l.repair(ctx)
}

func (l *Log) repair(ctx context.Context) (report Report, err error) {
	if l.options.ReadOnly {
		return report, ErrReadOnly
	}
	if err := l.peek(l.checkOwner); err != nil {
		return report, err
	}
	// A log without a lock file, such as a backup, gets one only if there is work to do.
	if _, err := l.dir.Stat(l.dir.Join(format.LockName)); !errors.Is(err, fs.ErrNotExist) {
		if l.lock, err = store.Acquire(l.dir, l.options.Mode); err != nil {
			return report, err
		}
	}
	if err := l.takeControl(); err != nil {
		return report, err
	}
	err = l.files().Verify(ctx, l.options.Progress, func(s *recovery.Report) (err error) {
		if report = reportOf(s); len(report.Damage) == 0 {
			if l.lock == nil {
				return nil
			}
			return s.Confirm()
		}
		if err := s.Stale(); err != nil {
			return err
		}
		if err := l.lockLate(s.State); err != nil {
			return err
		}
		modes := recovery.Modes{File: l.options.Mode, Dir: l.options.dirMode()}
		if report.Kept, err = s.Repair(ctx, modes); err != nil {
			return err
		}
		report.Next, report.Lost = report.LostFrom, ranges(format.AddRange(nil, format.Range{First: report.LostFrom, Next: report.LostTo}))
		report.Gaps = slices.DeleteFunc(report.Gaps, func(gap Range) bool { return gap.First >= report.Next })
		if len(s.State.Meta) > 0 && len(report.Lost) > 0 {
			report.Warnings = append(report.Warnings, fmt.Sprintf("indexes from %d on will be given out again; check any that the meta holds", report.Next))
		}
		return l.releaseBuffer(s.State)
	})
	return report, err
}

// lockLate takes the writer's lock unless it is held, and fails if a writer has come since the log was in the given state.
func (l *Log) lockLate(verified *format.Control) (err error) {
	if l.lock != nil {
		return nil
	}
	if l.lock, err = store.Acquire(l.dir, l.options.Mode); err != nil {
		return err
	}
	now, err := l.control.Reload()
	if err == nil && now != verified {
		err = fmt.Errorf("%w, which came during the check", ErrLocked)
	}
	return err
}

func reportOf(s *recovery.Report) Report {
	report := Report{First: s.State.First.Index, Next: s.End.Index, LostFrom: s.Cut.Index, LostTo: s.End.Index, Warnings: s.Warnings}
	report.Lost, report.Gaps = ranges(recovery.Lost(s.Holes)), ranges(s.Gaps)
	for _, damage := range s.Damage {
		report.Damage = append(report.Damage, corruption(damage))
	}
	return report
}

func ranges(from []format.Range) (to []Range) {
	for _, r := range from {
		to = append(to, Range(r))
	}
	return to
}

func existing(opts *Options) *Options {
	var copied Options
	if opts != nil {
		copied = *opts
	}
	copied.MustExist = true
	return &copied
}
