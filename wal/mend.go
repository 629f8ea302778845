package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/mend"
	"github.com/pmemkit/pmem/wal/internal/segment"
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
	err = visit("verify", dir, opts, func(s *site) error {
		var found *mend.Report
		err := s.checkLog(true)
		if err == nil {
			found, err = mend.Verify(ctx, s.files, s.options.Progress)
		}
		var damage *format.Damage
		switch {
		case errors.As(err, &damage): // to the control file
			report.Damage = []*CorruptionError{corruption(damage)}
		case err != nil:
			return err
		default:
			report = reportOf(found)
		}
		return nil
	})
	return report, err
}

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
func Repair(ctx context.Context, dir string, opts *Options) (report Report, err error) {
	err = visit("repair", dir, opts, func(s *site) error {
		if err := s.checkChange(); err != nil {
			return err
		}
		found, kept, err := mend.Repair(ctx, s.files, s.options.Owner, s.options.Progress)
		if found != nil {
			report = reportOf(found)
		}
		report.Kept = kept
		if err == nil && kept != "" {
			report.noteCut(len(found.State.Meta)+len(found.State.Sealed) > 0)
		}
		return err
	})
	return report, err
}

// noteCut makes r describe a log that Repair has cut.
func (r *Report) noteCut(hasMeta bool) {
	r.Next, r.Lost = r.LostFrom, ranges(format.AddRange(nil, format.Range{First: r.LostFrom, Next: r.LostTo}))
	r.Gaps = slices.DeleteFunc(r.Gaps, func(gap Range) bool { return gap.First >= r.Next })
	if hasMeta && len(r.Lost) > 0 {
		r.Warnings = append(r.Warnings,
			fmt.Sprintf("indexes from %d on will be given out again; check any that the meta holds", r.Next))
	}
}

// SalvageOptions configure Salvage. The zero value, like a nil *SalvageOptions, uses no backup and keeps a copy of what
// changes.
type SalvageOptions struct {
	// From lists backups of the log to heal from. They may be old, and damaged themselves.
	From []string
	// NoCopy keeps no copy of the files that change, so that Salvage works on a full disk.
	NoCopy bool
	// DryRun reports what Salvage would do, and changes no byte.
	DryRun bool
}

// Salvage makes the damaged log in dir whole again. Every intact record keeps its index. A damaged
// one is taken from a backup if that provably has the same record, and is otherwise in the Report's
// Lost: at the front the first index moves past it, and elsewhere it becomes a gap. No index
// that is known to have been given out is given out again. A log that loses anything, or may have, is rolled back.
//
// Backups also heal what an earlier Salvage gave up, but never a gap from Skip. The log stays rolled back until that
// is accepted. To move the first index back, Salvage needs the directory that the earlier one kept.
//
// A control file that is lost or out of date is rebuilt from the segments and the buffer at
// BufferPath. The meta is then gone, and the Report's Warnings say what else is in doubt.
//
// Salvage needs the writer's lock. If it is interrupted, run it again; what the first run gave up
// is then among the Gaps.
func Salvage(ctx context.Context, dir string, opts *Options, how *SalvageOptions) (report Report, err error) {
	how = cmp.Or(how, new(SalvageOptions))
	err = visit("salvage", dir, opts, func(s *site) error {
		if err := segment.ExceptDamage(s.checkLog(true)); err != nil { // which is a missing control file
			return err
		}
		if s.options.ReadOnly && !how.DryRun {
			return ErrReadOnly
		}
		request := mend.Request{NoCopy: how.NoCopy, DryRun: how.DryRun, Progress: s.options.Progress}
		for _, path := range how.From {
			backup, err := Open(path, &Options{ReadOnly: true, KeepCache: s.options.KeepCache})
			if err != nil {
				return unusable(path, err)
			}
			defer backup.Close() //nolint:errcheck // only read
			request.Backups = append(request.Backups, backup.reader.Catalog)
		}
		plan, err := mend.Salvage(ctx, s.files, request)
		if plan != nil {
			report = reportOf(plan.Report)
			report.First, report.Next, report.Kept = plan.Bounds.First, plan.Bounds.Next, plan.Kept
			report.LostFrom, report.LostTo = report.Next, report.Next
			report.Lost, report.Healed = ranges(plan.GivenUp), ranges(plan.Healed)
		}
		return err
	})
	return report, err
}

// unusable keeps a backup's damage from passing for the log's.
func unusable(backup string, err error) error {
	if errors.Is(err, ErrCorrupt) {
		return invalid("cannot heal from %s: %v", backup, err)
	}
	return fmt.Errorf("cannot heal from %s: %w", backup, err)
}

// AcceptRollback clears Recovery's RolledBack for the log in dir, whoever its owner is. It needs the writer's lock,
// and changes nothing else.
func AcceptRollback(dir string, opts *Options) error {
	return visit("accept the rollback of", dir, opts, func(s *site) error {
		if err := s.checkChange(); err != nil {
			return err
		}
		return mend.AcceptRollback(s.files)
	})
}

func reportOf(s *mend.Report) Report {
	report := Report{First: s.State.First.Index, Next: s.End.Index, LostFrom: s.Cut.Index, LostTo: s.End.Index,
		Warnings: s.Warnings}
	report.Lost, report.Gaps = ranges(s.Lost()), ranges(s.Gaps)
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
