package recovery

import (
	"context"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// MaxDamage is the most places that a Report lists.
const MaxDamage = 1000

// Report is the result of checking every record of a log.
type Report struct {
	State    *format.Control
	End      format.Position // after the last record known to have been durable
	Cut      format.Position // after the last record before the first damage
	Holes    []Hole
	Gaps     []format.Range
	Damage   []*format.Damage
	Warnings []string // faults that cost no record

	// Unsound holds the logical offset at the start of each segment that a Hole touches, or whose file or index is faulty.
	Unsound map[uint64]uint64
	// Refusal is why a writer would refuse the log, or nil.
	Refusal *format.Damage
	// OpenEnded says that damage may hide records after End.
	OpenEnded bool

	log  Log
	plan Plan
}

// Hole is a part of a log that has no intact record, from damage up to where reading goes on.
type Hole struct {
	From, To format.Position
	Epoch    uint64 // of the record at To; 0 at the log's end
	// Before is the end of the record before it, if at most seals lie between the two.
	Before format.Position
}

// Lost returns the indexes in holes.
func Lost(holes []Hole) (lost []format.Range) {
	for _, hole := range holes {
		lost = format.AddRange(lost, format.Range{First: hole.From.Index, Next: hole.To.Index})
	}
	return lost
}

// Verify checks every record of the log, which may have a live writer, and gives the Report to
// use. It changes nothing itself. progress may be nil.
func (l Log) Verify(ctx context.Context, progress func(done, total int64), use func(*Report) error) error {
	defer l.dropBehind(l.Control.State())()
	f := Follower{log: l, ends: store.EndReader{Dir: l.Dir}}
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
	if err != nil {
		return nil, err
	}
	r := &Report{State: state, End: end, Refusal: f.damage, log: f.log, plan: f.plan}
	if damage := f.log.Control.SlotDamage(); damage != nil {
		r.Warnings = append(r.Warnings, damage.Error()+"; the other slot stands in for it")
	}
	return r, r.check(ctx, progress, f.scanned == state)
}

// Inspect is Verify for a log that has no writer, as state describes it. It does not use the control file.
func (l Log) Inspect(ctx context.Context, state *format.Control, progress func(done, total int64)) (*Report, error) {
	defer l.dropBehind(state)()
	plan, damage, err := l.scanAny(state)
	if err != nil {
		return nil, err
	}
	r := &Report{State: state, End: plan.far, Refusal: damage, log: l, plan: plan}
	if r.Stale() != nil {
		return r, nil
	}
	return r, r.check(ctx, progress, true)
}

func (r *Report) check(ctx context.Context, progress func(done, total int64), idle bool) error {
	catalog := r.log.Catalog(r.State, r.End)
	defer catalog.Close()
	r.Unsound, r.OpenEnded = map[uint64]uint64{}, r.Refusal != nil && r.plan.open
	w := walk{Report: r, catalog: catalog, view: catalog.View(), progress: progress}
	if err := w.run(ctx); err != nil {
		return err
	}
	if idle && !r.State.Empty() {
		if err := w.checkUnused(); err != nil {
			return err
		}
	}
	for _, d := range []*format.Damage{r.Refusal, r.plan.shutdown} {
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
	from := r.plan.unsynced
	if r.plan.unflushed.Before(from) {
		from = r.plan.unflushed
	}
	if from.Segment < r.End.Segment {
		return format.DataStart
	}
	return from.Offset
}
