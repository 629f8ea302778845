package main

import (
	"errors"
	"fmt"
	"sync"

	"github.com/pmemkit/pmem"
)

// A table's own errors. Any other is the region's, and then only opening the table again
// tells whether a change took effect.
var (
	ErrNotFound = errors.New("no such key")
	ErrFull     = errors.New("the table is full")
	ErrTooLarge = errors.New("the entry is too large")
	ErrNotTable = errors.New("not a hash table")
	ErrDamaged  = errors.New("the table is damaged")
)

// Table is a hash table in a file, with a fixed capacity. It is safe for concurrent use,
// but only one Table may have a file open at a time.
//
// Each change takes effect by one atomic store to a link, so a crash leaves all of it or
// none, and nothing needs to be undone afterwards.
type Table struct {
	layout
	region *pmem.Region

	mu   sync.RWMutex // held until a change is durable, so Get never returns what a crash could undo
	free []int64      // the cells that no link leads to; Open works them out, so a crash leaks none
}

// Get returns the value of key, or ErrNotFound.
func (t *Table) Get(key string) (string, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	at, err := t.find(key)
	if err == nil && at.cell == 0 {
		err = ErrNotFound
	}
	return at.value, err
}

// Put adds key or replaces its value, and returns once that is durable.
func (t *Table) Put(key, value string) error {
	if size := len(key) + len(value); size > MaxEntrySize {
		return fmt.Errorf("%w: its key and value have %d bytes, and the limit is %d", ErrTooLarge, size, MaxEntrySize)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	old, err := t.find(key)
	if err != nil {
		return err
	}
	// A new key may not take the last cell, which an overwrite needs.
	if len(t.free) == 0 || len(t.free) == 1 && old.cell == 0 {
		return fmt.Errorf("%w: its capacity is %d", ErrFull, t.capacity)
	}
	cell := t.free[len(t.free)-1]

	// The entry is durable before a link leads to it. A crash in between leaves the cell free.
	if _, err := t.region.WriteAt(entry{old.next, key, value}.encode(), cell); err != nil {
		return err
	}
	t.free = t.free[:len(t.free)-1]
	if err := t.region.StoreUint64(old.link, uint64(cell)); err != nil {
		return err
	}
	// Only now may the old cell be written again: until the link was durable, a crash could bring it back.
	if old.cell != 0 {
		t.free = append(t.free, old.cell)
	}
	return nil
}

// Delete removes key, if it is there, and returns once that is durable.
func (t *Table) Delete(key string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, err := t.find(key)
	if err != nil || old.cell == 0 {
		return err
	}
	if err := t.region.StoreUint64(old.link, uint64(old.next)); err != nil {
		return err
	}
	t.free = append(t.free, old.cell)
	return nil
}

// All returns a copy of the table's contents.
func (t *Table) All() (map[string]string, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all := make(map[string]string)
	err := t.walk(func(_ int64, at position) error {
		all[at.key] = at.value
		return nil
	})
	return all, err
}

// Close releases the file. Every change is durable already.
func (t *Table) Close() error { return t.region.Close() }

// position is a place in a chain: a link, the cell that it leads to, and that cell's
// entry. At the end of a chain, cell is 0.
type position struct {
	link, cell int64
	entry
}

func (t *Table) follow(link int64) (position, error) {
	cell, err := t.region.LoadUint64(link)
	at := position{link: link, cell: int64(cell)}
	if err == nil && cell != 0 {
		at.entry, err = t.read(at.cell)
	}
	return at, err
}

// find returns the position of key, or else the end of its chain.
func (t *Table) find(key string) (position, error) {
	at, err := t.follow(t.bucketOf(key))
	for err == nil && at.cell != 0 && at.key != key {
		at, err = t.follow(at.cell)
	}
	return at, err
}

// walk calls visit for every entry, with the offset of its bucket.
func (t *Table) walk(visit func(bucket int64, at position) error) error {
	for n := range t.capacity {
		at, err := t.follow(t.bucket(n))
		for ; err == nil && at.cell != 0; at, err = t.follow(at.cell) {
			if err := visit(t.bucket(n), at); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
