//go:build linux

package streams

import (
	"cmp"
	"crypto/rand"
	"sync"
	"sync/atomic"
)

// truncateEvery is how many records a writer appends between two truncations of its stream.
const truncateEvery = 100

// shape is a writer for each stream, who truncates it to its last Keep records.
type shape struct {
	Streams int
	Keep    uint64
}

// load drives a store, and counts for itself what that should hold.
type load struct {
	shape
	store          store
	first, next    []uint64
	noise          []byte
	appended, live atomic.Int64 // records
}

func newLoad(s shape, to store) *load {
	l := &load{shape: s, store: to, first: make([]uint64, s.Streams), next: make([]uint64, s.Streams), noise: make([]byte, 4<<20)}
	rand.Read(l.noise)
	for stream := range s.Streams {
		l.first[stream], l.next[stream] = 1, 1
	}
	return l
}

// run has each writer append perCall records at a time, for as long as more says so.
func (l *load) run(perCall int, more func(stream int) bool) error {
	var writers sync.WaitGroup
	errs := make([]error, l.Streams)
	for stream := range l.Streams {
		writers.Go(func() {
			records := make([][]byte, perCall)
			for errs[stream] == nil && more(stream) {
				errs[stream] = l.write(stream, records)
			}
		})
	}
	writers.Wait()
	return cmp.Or(errs...)
}

// fill appends count records to each stream, in large batches.
func (l *load) fill(count uint64) error {
	return l.run(25, func(stream int) bool { return l.next[stream] <= count })
}

// record differs from its neighbors, so that nothing compresses.
func (l *load) record(stream int, index uint64) []byte {
	return l.noise[(uint64(stream)*7919+index)*recordSize%uint64(len(l.noise)):][:recordSize]
}

func (l *load) write(stream int, records [][]byte) error {
	index, count := l.next[stream], uint64(len(records))
	for i := range records {
		records[i] = l.record(stream, index+uint64(i))
	}
	if err := l.store.append(stream, index, records); err != nil {
		return err
	}
	next := index + count
	l.next[stream] = next
	l.appended.Add(int64(count))
	l.live.Add(int64(count))
	// The streams take turns to truncate, as independent ones would.
	if (next+uint64(stream))%truncateEvery >= count || next <= l.first[stream]+l.Keep {
		return nil
	}
	from, first := l.first[stream], next-l.Keep
	l.first[stream] = first
	defer l.live.Add(-int64(first - from))
	return l.store.truncate(stream, from, first)
}
