package streams

import (
	"context"
	"fmt"
	"iter"
	"math"

	"github.com/pmemkit/pmem/wal"
)

// Records iterates from the given index to the end that the stream had when the iteration began.
// The caller may keep each record's Data. An error is the last thing yielded: Read's, or wal.ErrTruncated
// if TruncateBack or Reset cuts the stream below the iteration's position, or if the stream is deleted.
func (s *Stream) Records(from uint64) iter.Seq2[wal.Record, error] {
	return s.iterate(context.Background(), from, false)
}

// Follow is Records that waits for more, also if from is past the end. It ends with the error of
// ctx, with wal.ErrClosed or wal.ErrFailed, or as Records does. Only its own stream's changes wake it.
func (s *Stream) Follow(ctx context.Context, from uint64) iter.Seq2[wal.Record, error] {
	return s.iterate(ctx, from, true)
}

// iterator is known to its stream's state, which tells it of cuts. Set.mu guards it.
type iterator struct {
	*Stream
	state      *state
	follows    bool
	next, stop uint64
	delivered  bool
	truncated  bool // the stream was cut below next
	cuts       int
}

// cutIterators says that the records from an index on are gone, and where the stream now ends.
func (st *state) cutIterators(from, next uint64) {
	for it := range st.iterators {
		it.truncated = it.truncated || it.next > from
		it.cuts++
		if !it.follows {
			it.stop = min(it.stop, next)
		}
	}
}

// resetIterators says that the stream is about to lose its records, and go on at next.
func (st *state) resetIterators(next uint64) {
	old := st.bounds()
	from := uint64(math.MaxUint64)
	if old.first < old.next {
		from = old.first
	}
	if next < old.next {
		from = min(from, next)
	}
	for it := range st.iterators {
		it.truncated = it.truncated || it.delivered
	}
	st.cutIterators(from, next)
}

func (s *Stream) iterate(ctx context.Context, from uint64, follows bool) iter.Seq2[wal.Record, error] {
	return func(yield func(wal.Record, error) bool) {
		it := &iterator{Stream: s, follows: follows, next: from, stop: math.MaxUint64}
		if err := it.run(ctx, yield); err != nil {
			yield(wal.Record{}, err)
		}
	}
}

func (it *iterator) run(ctx context.Context, yield func(wal.Record, error) bool) error {
	if err := it.begin(); err != nil {
		return it.wrap(err)
	}
	defer it.end()
	for ctx.Err() == nil {
		cuts, changed, done, err := it.look()
		switch {
		case err != nil:
			return it.wrap(err)
		case done:
			return nil
		case changed != nil:
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		index := it.next
		data, err := it.Read(index)
		if !it.advance(cuts, err == nil) {
			continue
		}
		if err != nil || !yield(wal.Record{Index: index, Data: data}, nil) {
			return err
		}
	}
	return ctx.Err()
}

func (it *iterator) begin() error {
	if err := checkName(it.name); err != nil {
		return err
	}
	it.set.mu.Lock()
	defer it.set.mu.Unlock()
	b := it.set.index.streams[it.name].bounds()
	if !it.follows {
		it.stop = b.next
		if (it.next < b.first || it.next > b.next) && !it.set.closed.Load() {
			return b.outside(it.next)
		}
	}
	it.state = it.set.index.hold(it.name)
	if it.state.iterators == nil {
		it.state.iterators = map[*iterator]struct{}{}
	}
	it.state.iterators[it] = struct{}{}
	return nil
}

func (it *iterator) end() {
	it.set.mu.Lock()
	defer it.set.mu.Unlock()
	delete(it.state.iterators, it)
	it.set.index.release(it.state)
}

// look returns a channel to wait for, if the next record has yet to come.
func (it *iterator) look() (cuts int, changed <-chan struct{}, done bool, err error) {
	it.set.mu.Lock()
	defer it.set.mu.Unlock()
	st := it.state
	switch {
	case it.set.closed.Load():
		err = wal.ErrClosed
	case it.truncated:
		err = fmt.Errorf("%w: the iteration was at %d", wal.ErrTruncated, it.next)
	case it.next >= it.stop && !it.follows:
		done = true
	case it.next >= st.bounds().next:
		if st.changed == nil {
			st.changed = make(chan struct{})
		}
		changed, err = st.changed, it.set.failure
	}
	return it.cuts, changed, done, err
}

// advance reports whether the result of a read stands, as it does unless a cut came meanwhile.
func (it *iterator) advance(cuts int, read bool) bool {
	it.set.mu.Lock()
	defer it.set.mu.Unlock()
	if it.cuts == cuts && read {
		it.next, it.delivered = it.next+1, true
	}
	return it.cuts == cuts
}
