package streams

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/slab"
	"github.com/pmemkit/pmem/internal/streams/format"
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

// An iterator takes the places of so many records at a time: more the longer it goes on.
const (
	minPlaces = 16
	maxPlaces = 8192
)

// iterator is known to its stream's state, which tells it of cuts.
type iterator struct {
	*Stream
	state     *state
	follows   bool
	next      uint64
	delivered bool
	places    []format.Location // of the records from next on
	copies    slab.Slab

	disturbed atomic.Bool // the stream has lost records since places were taken
	// Set.mu guards the rest.
	stop      uint64
	lowestCut uint64 // since places were taken
	wasReset  bool   // likewise
}

// cutIterators says that the records from an index on are gone, and where the stream now ends.
func (st *state) cutIterators(from, next uint64) {
	for it := range st.iterators {
		it.lowestCut = min(it.lowestCut, from)
		if !it.follows {
			it.stop = min(it.stop, next)
		}
	}
	st.disturbIterators()
}

func (st *state) disturbIterators() {
	for it := range st.iterators {
		it.disturbed.Store(true)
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
		it.wasReset = true
	}
	st.cutIterators(from, next)
}

func (s *Stream) iterate(ctx context.Context, from uint64, follows bool) iter.Seq2[wal.Record, error] {
	return func(yield func(wal.Record, error) bool) {
		it := &iterator{Stream: s, follows: follows, next: from, stop: math.MaxUint64, lowestCut: math.MaxUint64}
		if err := it.run(ctx, yield); err != nil {
			yield(wal.Record{}, err)
		}
	}
}

// errEnough ends a sweep, after which the iterator looks at its stream again.
var errEnough = errors.New("enough")

func (it *iterator) run(ctx context.Context, yield func(wal.Record, error) bool) error {
	if err := it.begin(); err != nil {
		return it.wrap(err)
	}
	defer it.end()
	more := true
	deliver := func(_ format.Location, data []byte, err error) error {
		if err != nil { // the record may have been moved
			data, err = it.Read(it.next)
		}
		if it.disturbed.Load() || it.set.closed.Load() || ctx.Err() != nil {
			return errEnough
		}
		if err != nil {
			return err
		}
		it.next, it.delivered = it.next+1, true
		more = yield(wal.Record{Index: it.next - 1, Data: it.copies.Copy(data)}, nil)
		if !more {
			return errEnough
		}
		return nil
	}
	for more && ctx.Err() == nil {
		changed, err := it.look()
		switch {
		case err != nil:
			return it.wrap(err)
		case changed != nil:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		case len(it.places) == 0:
			return nil
		default:
			if err := readEach(it.set.log, it.places, deliver); err != nil && !errors.Is(err, errEnough) {
				return err
			}
		}
	}
	if !more {
		return nil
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

// look takes the places of the next records, which are none at the end. It returns a channel to wait for if those have
// yet to come.
func (it *iterator) look() (changed <-chan struct{}, err error) {
	it.set.mu.Lock()
	defer it.set.mu.Unlock()
	st, b := it.state, it.state.bounds()
	want := min(max(4*len(it.places), minPlaces), maxPlaces)
	cut := it.next > it.lowestCut || it.wasReset && it.delivered
	it.places, it.lowestCut, it.wasReset = it.places[:0], math.MaxUint64, false
	it.disturbed.Store(false)
	switch {
	case it.set.closed.Load():
		return nil, wal.ErrClosed
	case cut:
		return nil, fmt.Errorf("%w: the iteration was at %d", wal.ErrTruncated, it.next)
	case it.next >= it.stop && !it.follows:
	case it.next >= b.next:
		if st.changed == nil {
			st.changed = make(chan struct{})
		}
		return st.changed, it.set.failure
	case it.next < b.first:
		return nil, b.outside(it.next)
	default:
		ahead := st.records[st.position(it.next):st.position(it.stop)]
		it.places = append(it.places, ahead[:min(len(ahead), want)]...)
	}
	return nil, nil
}
