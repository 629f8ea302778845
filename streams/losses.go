package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// Losses is what damage, or a salvage that could not heal it, has taken from a set.
type Losses struct {
	// Changes is true if Open missed batches, or the log's end. Any stream may then be as it was before them.
	Changes bool
	// Records are the runs of live records that cannot be read, and Values the keys whose values are gone. Both are
	// sorted by stream. An entry stays until its records are dropped, or its key is set or deleted.
	Records []LostRecords
	Values  []LostValue
}

// LostRecords is a stream's indexes from First up to but not including Next.
type LostRecords struct {
	Stream      string
	First, Next uint64
}

// LostValue is a key that Meta no longer finds.
type LostValue struct{ Stream, Key string }

// Losses reads the whole log, and names what the streams lack.
func (s *Set) Losses(ctx context.Context) (Losses, error) {
	// Nothing may move meanwhile.
	s.cleaner.mu.Lock()
	defer s.cleaner.mu.Unlock()
	holes, reached := []bounds{{0, s.cleaner.first}}, s.cleaner.first
	err := eachIntact(s.log, reached, func(r wal.Record) bool {
		reached = r.Index + 1
		return ctx.Err() == nil
	}, func(first, next uint64) { holes = append(holes, bounds{first, next}) })
	if errors.Is(err, wal.ErrCorrupt) {
		holes, err = append(holes, bounds{max(reached, holes[len(holes)-1].next), math.MaxUint64}), nil
	}
	if err := cmp.Or(ctx.Err(), s.wrap("read", err)); err != nil {
		return Losses{}, err
	}
	losses := Losses{Changes: s.missedChanges}
	for _, name := range s.Names() {
		s.mu.Lock()
		if st := s.index.streams[name]; st != nil {
			losses.add(st, holes)
		}
		s.mu.Unlock()
	}
	return losses, nil
}

func (l *Losses) add(st *state, holes []bounds) {
	for i, place := range st.records {
		_, lost := slices.BinarySearchFunc(holes, place.Index(), func(hole bounds, at uint64) int {
			return cmp.Compare(min(max(at, hole.first), hole.next-1), at)
		})
		index, last := st.first+uint64(i), len(l.Records)-1
		switch {
		case !lost:
		case last >= 0 && l.Records[last].Stream == st.name && l.Records[last].Next == index:
			l.Records[last].Next++
		default:
			l.Records = append(l.Records, LostRecords{st.name, index, index + 1})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(st.meta)) {
		if st.meta[key].data == nil {
			l.Values = append(l.Values, LostValue{st.name, key})
		}
	}
}

// adopt makes the loader's index the set's. A writer gets none that damage has cut short: healing that is still
// possible, and only Salvage may give it up.
func (s *Set) adopt(l *loader) error {
	s.recovery = s.log.Recovery()
	s.missedChanges = len(l.lost) > 0 || l.damage != nil
	damage, lostValues := l.damage, l.index.unread()
	if damage != nil {
		damage = fmt.Errorf("it cannot be told which streams have changed: %w", damage)
	}
	for _, k := range lostValues {
		if _, err := s.log.Read(k.Index()); damage == nil && errors.Is(err, wal.ErrCorrupt) {
			damage = fmt.Errorf("stream %q has lost its value of %.255q: %w", k.stream.name, k.key, err)
		}
	}
	switch {
	case damage != nil && !s.options.ReadOnly:
		return fmt.Errorf("%w; `pmemwal salvage` makes the set open, and with --from may heal it from a backup", damage)
	case damage != nil:
		s.recovery.Damaged, s.recovery.RolledBack = true, true
	case s.missedChanges || len(lostValues) > 0:
		if err := s.reportLoss(len(lostValues)); err != nil {
			return err
		}
	}
	c := &s.cleaner
	s.index, s.next, c.first, c.anchor, c.checkpoint = l.index, l.index.next, l.first, l.anchor, l.checkpoint
	if !s.missedChanges {
		c.sinceCheckpoint = l.replayed - l.checkpoint.size
	}
	if !s.options.ReadOnly {
		if err := s.settleEnd(l.torn); err != nil {
			return err
		}
	}
	s.logBytes.Store(s.log.Stats().LiveBytes)
	return nil
}

func (s *Set) reportLoss(values int) (err error) {
	s.recovery.RolledBack, err = s.log.ReportLoss()
	if err != nil || s.options.ReadOnly || !s.recovery.RolledBack {
		return err
	}
	if s.options.RefuseRollback {
		return fmt.Errorf("%w: it has lost changes or values", wal.ErrRolledBack)
	}
	logger := cmp.Or(s.options.Logger, slog.Default())
	logger.Warn("streams: the set has lost some of its contents, which `pmemwal verify` names",
		"dir", s.dir, "lost_changes", s.missedChanges, "lost_values", values)
	return nil
}

// settleEnd leaves nothing that would take the next batches for those that a repair has cut from the log.
func (s *Set) settleEnd(torn uint64) error {
	c := &s.cleaner
	if c.anchor.Version == 0 || c.anchor.Latest >= s.next {
		c.anchor = format.Anchor{Version: format.Version}
		if err := s.log.SetMeta(format.AnchorKey, c.anchor.Encode()); err != nil {
			return err
		}
	}
	if torn != 0 {
		return s.log.TruncateBack(torn)
	}
	return nil
}

// awaitsHealing reports whether the set is as a salvage left it. A checkpoint would then hide what a backup may heal.
func (s *Set) awaitsHealing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recovery.RolledBack && s.cleaner.changedBytes == 0
}
