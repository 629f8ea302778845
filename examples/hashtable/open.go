package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/pmemkit/pmem"
)

// Open opens the table at path, and checks all of its entries. If there is none yet, it
// creates one for capacity keys, or fails if capacity is 0.
func Open(path string, capacity int) (*Table, error) {
	if capacity < 0 || capacity > MaxCapacity {
		return nil, fmt.Errorf("a capacity of %d is not between 1 and %d", capacity, MaxCapacity)
	}
	region, err := pmem.Map(path, nil)
	isNew := capacity > 0 && isUnwritten(region, err)
	if isNew {
		if region != nil {
			_ = region.Close() // nothing was written through it
		}
		region, err = create(path, layout{int64(capacity)})
	}
	if err != nil {
		return nil, err
	}
	t := &Table{region: region}
	if err = t.load(); err == nil && !isNew {
		// A process that was killed may have stored a link and not flushed it. If the cell that it
		// freed were written again, a power loss could bring back the old link, to the new entry.
		err = region.Persist(0, t.size())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), region.Close())
	}
	return t, nil
}

// isUnwritten reports whether Map found what a crash in create can leave: no file, an empty
// one, or only zeros. Any other file is somebody's data.
func isUnwritten(region *pmem.Region, mapErr error) bool {
	if mapErr != nil {
		return errors.Is(mapErr, fs.ErrNotExist) || errors.Is(mapErr, fs.ErrInvalid)
	}
	chunk := make([]byte, 4096)
	for off := int64(0); ; off += int64(len(chunk)) {
		n, err := region.ReadAt(chunk, off)
		if slices.ContainsFunc(chunk[:n], func(b byte) bool { return b != 0 }) {
			return false
		}
		if err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// create makes an empty table. Map's zeros are its empty buckets, and the header is one
// word, so a crash leaves a whole table or only zeros.
func create(path string, l layout) (*pmem.Region, error) {
	region, err := pmem.Map(path, &pmem.Options{Size: l.size()})
	if err != nil {
		return nil, err
	}
	if err := region.StoreUint64(0, l.header()); err != nil {
		return nil, errors.Join(err, region.Close())
	}
	return region, nil
}

// load reads the header, and finds the free cells.
func (t *Table) load() error {
	if t.region.Size() < headerSize {
		return ErrNotTable
	}
	header, err := t.region.LoadUint64(0)
	if err != nil {
		return err
	}
	t.capacity = int64(header >> 32)
	switch {
	case header != t.header():
		return ErrNotTable
	case t.capacity == 0 || t.capacity > MaxCapacity || t.size() > t.region.Size():
		return fmt.Errorf("%w: it has a capacity of %d and %d bytes", ErrDamaged, t.capacity, t.region.Size())
	}

	used := make([]bool, t.cells())
	err = t.walk(func(bucket int64, at position) error {
		n := (at.cell - t.cell(0)) / cellSize
		if used[n] || t.bucketOf(at.key) != bucket {
			return fmt.Errorf("%w: the link at offset %d leads to the wrong cell", ErrDamaged, at.link)
		}
		used[n] = true
		return nil
	})
	if err != nil {
		return err
	}
	for n, isUsed := range slices.Backward(used) {
		if !isUsed {
			t.free = append(t.free, t.cell(int64(n)))
		}
	}
	return nil
}
