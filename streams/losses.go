package streams

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/pmemkit/pmem/wal"
)

// Losses is what damage, or a salvage that could not heal it, has taken from a set.
type Losses struct {
	// Changes is true if Open found batches to be missing. Any stream may then be as it was before them. Of those at
	// the log's very end there may be no trace but that the set is rolled back.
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
	holes, err := s.holes(ctx)
	if err := cmp.Or(ctx.Err(), s.wrap("read", err)); err != nil {
		return Losses{}, err
	}
	losses := Losses{Changes: s.missedChanges}
	for _, name := range s.Names() {
		s.mu.Lock()
		st := s.index.streams[name]
		if st != nil {
			losses.add(st, holes)
		}
		s.mu.Unlock()
	}
	return losses, nil
}

// holes returns the runs of the log's indexes that cannot be read, in order. The caller holds cleaner.mu.
func (s *Set) holes(ctx context.Context) ([]bounds, error) {
	holes, reached := []bounds{{0, s.cleaner.first}}, s.cleaner.first
	for {
		err := eachIntact(s.log, reached, func(r wal.Record) bool {
			reached = r.Index + 1
			return ctx.Err() == nil
		}, func(first, next uint64) { holes, reached = append(holes, bounds{first, next}), next })
		first, _ := s.log.Bounds()
		switch {
		case errors.Is(err, wal.ErrCorrupt):
			return append(holes, bounds{reached, math.MaxUint64}), nil
		case !errors.Is(err, wal.ErrNotFound) || first <= reached:
			return holes, err
		}
		reached = first // a writer in another process has moved or dropped what came before
	}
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
