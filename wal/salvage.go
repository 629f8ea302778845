package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/mend"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// SalvageOptions configure Salvage. The zero value, like a nil *SalvageOptions, uses no backup and keeps a copy of what changes.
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
func Salvage(ctx context.Context, dir string, opts *Options, how *SalvageOptions) (_ Report, err error) {
	l, err := locate(dir, existing(opts))
	defer l.finish("salvage", &err)
	if err != nil && !errors.Is(err, ErrCorrupt) { // which is a missing control file
		return Report{}, err
	}
	l.imitateSegment()
	if how == nil {
		how = new(SalvageOptions)
	}
	if l.options.ReadOnly && !how.DryRun {
		return Report{}, ErrReadOnly
	}
	var backups []*segment.Catalog
	for _, path := range how.From {
		backup, err := Open(path, &Options{ReadOnly: true, KeepCache: l.options.KeepCache})
		if err != nil {
			return Report{}, unusable(path, err)
		}
		defer backup.Close() //nolint:errcheck // only read
		backups = append(backups, backup.catalog)
	}
	return l.salvage(ctx, backups, how)
}

// unusable keeps a backup's damage from passing for the log's.
func unusable(backup string, err error) error {
	if errors.Is(err, ErrCorrupt) {
		return invalid("cannot heal from %s: %v", backup, err)
	}
	return fmt.Errorf("cannot heal from %s: %w", backup, err)
}

func (l *Log) salvage(ctx context.Context, backups []*segment.Catalog, how *SalvageOptions) (report Report, err error) {
	// A log without a lock file, such as a backup, gets one only if there is work to do.
	if _, err := l.dir.Stat(l.dir.Join(format.LockName)); l.lock == nil && !how.DryRun && !errors.Is(err, fs.ErrNotExist) {
		if l.lock, err = store.Acquire(l.dir, l.options.Mode); err != nil {
			return report, err
		}
	}
	if l.hasWriter() {
		return report, fmt.Errorf("%w; stop it first", ErrLocked)
	}
	plan, err := mend.Prepare(ctx, l.files(), backups, l.options.Progress)
	if err != nil {
		return report, err
	}
	report = reportOf(plan.Report)
	report.First, report.Next = plan.Bounds.First, plan.Bounds.Next
	report.LostFrom, report.LostTo = report.Next, report.Next
	report.Lost, report.Healed = ranges(plan.Lost), ranges(plan.Healed)
	if how.DryRun || l.lock == nil && !plan.Needed() {
		return report, nil
	}
	if l.lock == nil { // a writer may come before the lock is taken, so the check is made again
		if l.lock, err = store.Acquire(l.dir, l.options.Mode); err != nil {
			return Report{}, err
		}
		return l.salvage(ctx, backups, how)
	}
	report.Kept, err = plan.Apply(ctx, recovery.Modes{File: l.options.Mode, Dir: l.options.dirMode()}, !how.NoCopy)
	report.Warnings = plan.Warnings
	if err != nil {
		return report, err
	}
	if !plan.Closes() || plan.State.Buffer.Home == "" {
		return report, nil
	}
	return report, l.releaseBuffer(plan.State)
}

// hasWriter reports whether another Log writes here, even one whose lock file or control file was deleted.
func (l *Log) hasWriter() (live bool) {
	if file, err := store.Open(l.dir, false); err == nil {
		live, _ = file.Announced()
		_ = file.Close() // only read
	}
	return live || l.lock == nil && store.ReadLock(l.dir).Held
}
