//go:build linux

package appends

import (
	"io"
	"sync"
)

// groupedStore lets concurrent writers share a log that takes one batch at a
// time. Whoever finds the log free writes all that is queued, with one sync,
// as such logs advise; a plain mutex would cost them a sync for each record.
type groupedStore struct {
	io.Closer
	write func(first uint64, records [][]byte) error
	trim  func(last uint64) error

	mu           sync.Mutex
	changed      sync.Cond
	busy         bool
	queue, spare [][]byte
	last         uint64 // The last durable index.
	next         uint64 // The index for the next record to be queued.
	err          error
}

// newGroupedStore never runs two calls of write and trim at once. A nil trim does nothing.
func newGroupedStore(log io.Closer, write func(first uint64, records [][]byte) error, trim func(last uint64) error) *groupedStore {
	g := &groupedStore{Closer: log, write: write, trim: trim, next: 1}
	g.changed.L = &g.mu
	return g
}

func (g *groupedStore) Append(record []byte, count int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for range count {
		index := g.next
		g.next++
		g.queue = append(g.queue, record)
		for g.last < index && g.err == nil {
			if g.busy {
				g.changed.Wait()
			} else {
				g.lead()
			}
		}
		if g.err != nil {
			break
		}
	}
	return g.err
}

func (g *groupedStore) lead() {
	records, first := g.queue, g.last+1
	g.queue, g.busy = g.spare[:0], true
	g.mu.Unlock()
	err := g.write(first, records)
	g.mu.Lock()
	g.spare, g.busy, g.err = records, false, err
	g.last += uint64(len(records))
	g.changed.Broadcast()
}

func (g *groupedStore) Trim() error {
	if g.trim == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.busy {
		g.changed.Wait()
	}
	return g.trim(g.last)
}
