package mend

import (
	"context"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// maxDamage is the most places that a Report lists.
const maxDamage = 1000

// Report is the result of checking every record of a log.
type Report struct {
	State    *format.Control
	End      format.Position // after the last record known to have been durable
	Cut      format.Position // after the last record before the first damage
	Holes    []Hole
	Gaps     []format.Range
	Damage   []*format.Damage
	Warnings []string // faults that cost no record

	// Unsound holds the logical offset at the start of each segment that a Hole touches, or whose file or index is
	// faulty.
	Unsound map[uint64]uint64
	// Refusal is why a writer would refuse the log, or nil.
	Refusal *format.Damage
	// OpenEnded says that damage may hide records after End.
	OpenEnded bool

	files recovery.Files
	plan  recovery.Plan
}

// Hole is a part of a log that has no intact record, from damage up to where reading goes on.
type Hole struct {
	From, To format.Position
	Epoch    uint64 // of the record at To; 0 at the log's end
	// Before is the end of the record before it, if at most seals lie between the two.
	Before format.Position
}

// lostIn returns the indexes in holes.
func lostIn(holes []Hole) (lost []format.Range) {
	for _, hole := range holes {
		lost = format.AddRange(lost, format.Range{First: hole.From.Index, Next: hole.To.Index})
	}
	return lost
}

// Lost returns the indexes of the damaged records.
func (r *Report) Lost() []format.Range { return lostIn(r.Holes) }

// Verify checks every record of the log, which may have a live writer. It changes nothing. progress may be nil.
func Verify(ctx context.Context, files recovery.Files, progress func(done, total int64)) (*Report, error) {
	control, err := store.Open(files.Dir, false)
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // only read
	defer files.DropBehind(control.State())()
	return verify(ctx, files, control, progress)
}

func verify(
	ctx context.Context, files recovery.Files, control *store.Control, progress func(done, total int64),
) (*Report, error) {
	finder := recovery.NewFinder(files, control)
	defer finder.Close()
	for {
		found, err := finder.Find()
		if err != nil {
			return nil, err
		}
		r := newReport(files, found.State, found.Plan)
		if damage := control.SlotDamage(); damage != nil {
			r.Warnings = append(r.Warnings, damage.Error()+"; the other slot stands in for it")
		}
		if err := r.check(ctx, progress, !found.Live); err != nil {
			return nil, err
		}
		// A truncation that overtakes the walk looks like damage, and a new segment like a stale control file.
		now, err := control.Reload()
		if err != nil {
			return nil, err
		}
		overtaken := now.Epoch != r.State.Epoch || r.Cut.Before(now.First) || now != r.State && r.Stale() != nil
		if len(r.Damage) == 0 || !overtaken {
			return r, control.CheckPath() // a directory that is being deleted looks like damage too
		}
	}
}

func newReport(files recovery.Files, state *format.Control, plan recovery.Plan) *Report {
	return &Report{State: state, End: plan.Reach, Refusal: plan.Damage, files: files, plan: plan}
}

// inspect is Verify for a log that has no writer, as state describes it. It does not use the control file.
func inspect(
	ctx context.Context, files recovery.Files, state *format.Control, progress func(done, total int64),
) (*Report, error) {
	defer files.DropBehind(state)()
	plan, err := files.ScanAny(state)
	if err != nil {
		return nil, err
	}
	r := newReport(files, state, plan)
	if r.Stale() != nil {
		return r, nil
	}
	return r, r.check(ctx, progress, true)
}

func (r *Report) check(ctx context.Context, progress func(done, total int64), idle bool) error {
	catalog := r.files.Catalog(r.State, r.End)
	defer catalog.Close()
	r.Unsound, r.OpenEnded = map[uint64]uint64{}, r.Refusal != nil && r.plan.OpenEnded
	w := walk{Report: r, catalog: catalog, view: catalog.View(), progress: progress}
	if err := w.run(ctx); err != nil {
		return err
	}
	if idle && !r.State.Empty() {
		if err := w.checkUnused(); err != nil {
			return err
		}
	}
	for _, d := range []*format.Damage{r.Refusal, r.plan.Shutdown} {
		if d != nil && !slices.ContainsFunc(r.Damage, func(other *format.Damage) bool { return other.Path == d.Path }) {
			r.Damage = append(r.Damage, d)
		}
	}
	return nil
}

// Stale returns the damage of a control file that is out of date, or nil.
func (r *Report) Stale() error {
	if r.Refusal != nil && r.Refusal.Stale {
		return r.Refusal
	}
	return nil
}

// Unsynced returns from where on End's segment may lack records, or have them only in the page cache.
func (r *Report) Unsynced() int64 {
	from := r.plan.Unsynced
	if r.plan.Unflushed.Before(from) {
		from = r.plan.Unflushed
	}
	if from.Segment < r.End.Segment {
		return format.DataStart
	}
	return from.Offset
}
