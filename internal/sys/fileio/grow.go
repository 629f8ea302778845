package fileio

import (
	"errors"
	"fmt"
	"io"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

var errShrunk = fmt.Errorf("the file has shrunk: %w", io.ErrUnexpectedEOF)

// Grow makes the file durably size bytes long, unless it is already. It needs Options.Grows.
// Other calls wait only for a piece of the zeroing, and for the change of mapping.
func (f *File) Grow(size int64) error {
	f.growMu.Lock()
	defer f.growMu.Unlock()
	// Only Grow and Close change what life protects, and both hold growMu.
	if err := f.checkWrite(0, 0); err != nil || size <= f.size {
		return err
	}
	if err := f.extend(size); err != nil {
		return err
	}
	if err := f.resize(size); err != nil {
		return err
	}
	f.populate()
	return nil
}

// extend lengthens the file itself. It keeps whatever another writer has added to it.
func (f *File) extend(size int64) error {
	plain := f.handle
	if f.blocks != nil {
		plain = f.blocks.ragged
	}
	have, err := plain.Size()
	if err == nil && have < f.size {
		err = errShrunk
	}
	if err == nil {
		err = plain.CheckRoom(max(size-have, 0))
	}
	if err == nil {
		err = vfs.IfSupported(plain.Allocate(f.size, size-f.size))
	}
	if err != nil {
		return f.pathError("grow", err) // nothing written is at risk, so the File goes on working
	}
	for off := have; off < size; {
		end := min(alignUp(off+1, vfs.MaxFolio), size)
		if err := f.betweenWrites(func() error { return plain.WriteZeros(off, end) }); err != nil {
			return err
		}
		off = end
	}
	// Whoever made the file long enough may have died before syncing it.
	return f.betweenWrites(func() error { return plain.Sync() })
}

// betweenWrites runs a call that may consume a write-back error, or dirty a page that direct I/O shares.
func (f *File) betweenWrites(call func() error) error {
	f.blocksMu.Lock()
	defer f.blocksMu.Unlock()
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	if err := f.failed(); err != nil {
		return err
	}
	return f.fail("grow", call())
}

// resize puts the new size to use.
func (f *File) resize(size int64) error {
	f.life.Lock()
	defer f.life.Unlock()
	if f.mapping != nil {
		// Two mappings may not fit in the address space together.
		err := f.mapping.Close()
		if f.mapping = nil; err != nil {
			return f.fail("grow", err)
		}
		if err := f.startMapped(size); err != nil {
			return errors.Join(f.pathError("grow", err), f.fail("grow", f.startMapped(f.size)))
		}
	}
	if f.blocks != nil {
		f.blocks.whole = alignDown(size, f.blocks.block)
	}
	f.size = size
	f.sharedSize.Store(size)
	return nil
}

func (f *File) populate() {
	if f.populates && f.mapping != nil {
		_ = f.mapping.Prefault(0, f.size) // a page that it misses is faulted in by its first write
	}
}
