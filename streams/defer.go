package streams

import (
	"maps"
	"slices"
)

// maxDeferred bounds the size of the batches that wait for a commit.
const maxDeferred = 32 << 10

// deferred is the batches that wait for a commit. Each has been found valid, and to have room. Set.order guards it.
type deferred struct {
	draft
	size int64
}

// Defer checks a batch as Commit does, and copies it. It is made with the next Commit, ahead of that one's own steps,
// or at Close. Until then readers do not see it, and a crash loses it. That suits what is cheap to lose, such as
// how far a raft group has committed.
//
// Defer commits at once if the set is full, or if over 32 KiB would be waiting.
func (s *Set) Defer(b *Batch) error {
	requests, err := s.checkBatch(b)
	if err != nil {
		return s.wrap("commit to", err)
	}
	if s.tryDefer(requests) {
		return nil
	}
	return s.Commit(b) // which also reports a batch that is not valid
}

func (s *Set) tryDefer(requests []request) bool {
	s.order.Lock()
	defer s.order.Unlock()
	d, _, err := s.resolve(requests, new(draftRoom))
	if err != nil || s.writable() != nil || s.failed() {
		return false
	}
	if len(d.steps) == 0 {
		s.leases.endDeleted(requests)
		return true
	}
	c := call{pending: pending{size: s.deferred.size + d.maxSize(), growth: d.growth, claim: growing}}
	c.growth.add(s.deferred.growth, +1)
	if c.size > maxDeferred || s.checkRoom(&c) != nil {
		return false
	}
	for i, data := range d.records {
		d.records[i] = slices.Clone(data)
	}
	if s.deferred.streams == nil {
		s.deferred.draft = draft{records: [][]byte{nil}, streams: map[string]outlook{}}
	}
	s.leases.endDeleted(requests)
	s.deferred.merge(&d)
	s.deferred.size = s.deferred.maxSize()
	return true
}

func (s *Set) failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure != nil
}

func (d *draft) maxSize() (size int64) {
	for i := range d.steps {
		size += d.steps[i].MaxSize()
	}
	for _, data := range d.records {
		size += recordSize(len(data))
	}
	return size
}

// afterDeferred returns the deferred steps, and then those of d. The caller holds s.order.
func (s *Set) afterDeferred(d draft) draft {
	if len(s.deferred.steps) == 0 {
		return d
	}
	all := s.deferred.draft
	all.steps, all.records, all.streams = slices.Clone(all.steps), slices.Clone(all.records), maps.Clone(all.streams)
	all.merge(&d)
	return all
}
