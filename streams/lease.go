package streams

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// ErrDeleted means that a Lease has ended with its stream. Nothing was changed.
var ErrDeleted = errors.New("the stream has been deleted")

// Lease makes a layer, such as package etcdraft, the only writer of a stream's records. It lasts until the stream is
// deleted or the set is closed.
type Lease struct {
	stream  string
	deleted atomic.Bool // set under Set.order, before a reader can see the stream's next life

	once   sync.Once
	holder io.Closer
	err    error
}

// leases is a set's leases by their streams. Set.order guards it.
type leases struct {
	held   map[string]*Lease
	closed bool
}

// Hold returns the holder of the stream's lease. If there is none, open makes one. While it lasts, a change to the
// stream's records that Batch.Sign has not signed is wal.ErrOwner. Anyone may still set its meta, or delete it.
//
// The set's Close first closes each holder, which can still commit or defer then.
func (s *Stream) Hold(open func(*Lease) (io.Closer, error)) (io.Closer, error) {
	l, err := s.set.lease(s.name)
	if err != nil {
		return nil, s.set.wrap("hold a stream of", err)
	}
	l.once.Do(func() {
		if !s.set.options.ReadOnly {
			l.err = s.set.Commit(nil) // so that open sees every batch from before the lease
		}
		if l.err == nil {
			l.holder, l.err = open(l)
		}
		if l.err != nil {
			l.holder = nil
			s.set.release(l)
		}
	})
	return l.holder, l.err
}

// Err is ErrDeleted from the moment that a batch which deletes the stream has been accepted.
func (l *Lease) Err() error {
	if l.deleted.Load() {
		return ErrDeleted
	}
	return nil
}

// Sign puts the batch's latest steps under a lease, as far back as they are of its stream. The batch is then
// ErrDeleted if the lease has ended.
func (b *Batch) Sign(l *Lease) {
	for i := len(b.steps) - 1; i >= 0 && b.steps[i].stream == l.stream; i-- {
		b.steps[i].lease = l
	}
}

func (s *Set) lease(name string) (*Lease, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	s.order.Lock()
	defer s.order.Unlock()
	if s.leases.closed {
		return nil, wal.ErrClosed
	}
	if s.leases.held == nil {
		s.leases.held = map[string]*Lease{}
	}
	if s.leases.held[name] == nil {
		s.leases.held[name] = &Lease{stream: name}
	}
	return s.leases.held[name], nil
}

func (s *Set) release(l *Lease) {
	s.order.Lock()
	defer s.order.Unlock()
	if s.leases.held[l.stream] == l {
		delete(s.leases.held, l.stream)
	}
}

// check fails if a step is under a lease that has ended, or lacks one that it needs.
func (ls *leases) check(requests []request) error {
	var deleted map[string]bool
	for i := range requests {
		r := &requests[i]
		var held *Lease
		if !deleted[r.stream] {
			held = ls.held[r.stream]
		}
		switch {
		case r.lease != nil && r.lease != held:
			return fmt.Errorf("stream %q: %w", r.stream, ErrDeleted)
		case r.lease != held && !changesMeta(r.kind):
			return fmt.Errorf("stream %q: %w: only its holder can change its records", r.stream, wal.ErrOwner)
		case held != nil && r.kind == format.Delete:
			if deleted == nil {
				deleted = map[string]bool{}
			}
			deleted[r.stream] = true
		}
	}
	return nil
}

// endDeleted ends the leases of the streams that an accepted batch deletes.
func (ls *leases) endDeleted(requests []request) {
	for i := range requests {
		r := &requests[i]
		if r.kind == format.Delete && ls.held[r.stream] != nil {
			ls.held[r.stream].deleted.Store(true)
			delete(ls.held, r.stream)
		}
	}
}

// closeHolders returns the first error, as one cause is likely to fail them all.
func (s *Set) closeHolders() (first error) {
	s.order.Lock()
	var held []*Lease
	if !s.leases.closed {
		held = slices.Collect(maps.Values(s.leases.held))
	}
	s.leases.closed = true
	s.order.Unlock()
	for _, l := range held {
		l.once.Do(func() { l.err = s.wrap("hold a stream of", wal.ErrClosed) })
		if l.holder == nil {
			continue
		}
		if err := l.holder.Close(); first == nil {
			first = err
		}
	}
	return first
}

// LostKeys returns the keys whose values damage has taken, sorted. Unlike Set.Losses it does no I/O.
func (s *Stream) LostKeys() (keys []string) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	st := s.set.index.streams[s.name]
	if st != nil {
		for key, v := range st.meta {
			if v.data == nil {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}
