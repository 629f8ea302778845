package fileio

import "fmt"

// WriteAt writes p at off and keeps its neighbours. A write that does not fit
// in the file changes nothing.
func (f *File) WriteAt(p []byte, off int64) (int, error) {
	if err := f.write(p, off, true); err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteTail is WriteAt for a caller that does not care for the bytes after p.
// Direct I/O zeroes the rest of the last block instead of reading it, so a run
// of appends takes one system call each, or one for every 4 MiB.
func (f *File) WriteTail(p []byte, off int64) error { return f.write(p, off, false) }

// WriteTailIn is WriteTail of buf[BlockPrefix(off):]. It may overwrite the rest of buf, up to its
// capacity, which lets direct I/O write from a NewBuffer in place.
func (f *File) WriteTailIn(buf []byte, off int64) error {
	p := buf[BlockPrefix(off):]
	if f.blocks == nil || !f.blocks.takesInPlace(buf, off) {
		return f.WriteTail(p, off)
	}
	f.life.RLock()
	defer f.life.RUnlock()
	f.blocksMu.Lock()
	defer f.blocksMu.Unlock()
	if err := f.checkWrite(off, int64(len(p))); err != nil || len(p) == 0 {
		return err
	}
	return f.wrote(off, off+int64(len(p)), f.blocks.writeInPlace(buf, off))
}

func (f *File) write(p []byte, off int64, keepRest bool) error {
	f.life.RLock()
	defer f.life.RUnlock()
	end := off + int64(len(p))
	if err := f.checkWrite(off, int64(len(p))); err != nil || len(p) == 0 {
		return err
	}
	switch f.method {
	case PmemDrain:
		f.dir.CountSync()
		if f.mapping.Msyncs() {
			return f.writeThrough(off, end, func() (int, error) { return 0, f.mapping.Write(p, off) })
		}
		return f.fail("write", f.mapping.Write(p, off))
	case Msync:
		return f.wrote(off, end, f.mapping.Copy(p, off))
	case FsyncDirect, OpenDirect:
		return f.writeDirect([][]byte{p}, off, end, keepRest)
	case OpenSync, OpenDatasync:
		return f.writeThrough(off, end, func() (int, error) { return f.handle.WriteAt(p, off) })
	default:
		_, err := f.handle.WriteAt(p, off)
		return f.wrote(off, end, err)
	}
}

// ForgetBlocks follows a write through another descriptor. Direct I/O then reads the block prefix afresh.
func (f *File) ForgetBlocks() {
	f.blocksMu.Lock()
	defer f.blocksMu.Unlock()
	if f.blocks != nil {
		f.blocks.window = f.blocks.window[:0]
	}
}

// WriteGather writes bufs back to back at off, with one system call or one barrier.
func (f *File) WriteGather(bufs [][]byte, off int64) (int, error) {
	f.life.RLock()
	defer f.life.RUnlock()
	var n int64
	for _, p := range bufs {
		n += int64(len(p))
	}
	if err := f.checkWrite(off, n); err != nil || n == 0 {
		return 0, err
	}
	if err := f.gather(bufs, off, off+n); err != nil {
		return 0, err
	}
	return int(n), nil
}

func (f *File) gather(bufs [][]byte, off, end int64) error {
	switch f.method {
	case PmemDrain:
		if f.mapping.Msyncs() {
			return f.writeThrough(off, end, func() (int, error) { return 0, f.mapping.WriteGather(bufs, off) })
		}
		return f.fail("write", f.mapping.WriteGather(bufs, off))
	case Msync:
		return f.wrote(off, end, f.copyGather(bufs, off))
	case FsyncDirect, OpenDirect:
		return f.writeDirect(bufs, off, end, true)
	case OpenSync, OpenDatasync:
		return f.writeThrough(off, end, func() (int, error) { return f.handle.WriteGather(bufs, off) })
	default:
		_, err := f.handle.WriteGather(bufs, off)
		return f.wrote(off, end, err)
	}
}

func (f *File) copyGather(bufs [][]byte, off int64) error {
	for _, p := range bufs {
		if err := f.mapping.Copy(p, off); err != nil {
			return err
		}
		off += int64(len(p))
	}
	return nil
}

func (f *File) writeDirect(bufs [][]byte, off, end int64, keepRest bool) error {
	f.blocksMu.Lock()
	defer f.blocksMu.Unlock()
	if err := f.failed(); err != nil {
		return err
	}
	return f.wrote(off, end, f.blocks.write(bufs, off, end, keepRest))
}

// writeThrough runs a write that also syncs the page cache.
func (f *File) writeThrough(off, end int64, write func() (int, error)) error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	if err := f.failed(); err != nil {
		return err
	}
	if _, err := write(); err != nil {
		return f.fail("write", err)
	}
	f.evict(written(off, end, f.cached.last))
	return nil
}

// wrote records how a write to [off, end) ended, for Sync.
func (f *File) wrote(off, end int64, err error) error {
	if err != nil || !f.method.needsSync() {
		return f.fail("write", err)
	}
	f.dirtyMu.Lock()
	defer f.dirtyMu.Unlock()
	f.dirty.add(written(off, end, f.dirty.last))
	return nil
}

// Sync makes durable every write to f that returned before it was called. It
// makes no system call if they already are.
func (f *File) Sync() error {
	f.life.RLock()
	defer f.life.RUnlock()
	if err := f.checkRange(0, 0); err != nil {
		return f.pathError("sync", err)
	}
	if !f.method.needsSync() {
		return f.failed()
	}

	// A Sync in progress may have taken this caller's writes: its outcome is ours.
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	dirty := f.takeDirty()
	if err := f.failed(); err != nil || dirty.empty() {
		return err
	}
	if err := f.flush(dirty); err != nil {
		return f.fail("sync", err)
	}
	f.evict(dirty)
	return nil
}

func (f *File) takeDirty() extent {
	f.dirtyMu.Lock()
	defer f.dirtyMu.Unlock()
	dirty := f.dirty
	f.dirty = extent{last: dirty.last}
	return dirty
}

func (f *File) flush(dirty extent) error {
	switch f.method {
	case Msync:
		f.dir.CountSync()
		return f.mapping.Msync(dirty.start, dirty.end-dirty.start)
	case Fdatasync:
		return f.handle.Datasync()
	default:
		return f.handle.Sync()
	}
}

// checkWrite reports why n bytes cannot be written at off. The caller holds life.
func (f *File) checkWrite(off, n int64) error {
	if err := f.checkRange(off, n); err != nil {
		return f.pathError("write", err)
	}
	if f.readOnly {
		return f.pathError("write", errReadOnly)
	}
	return f.failed()
}

// fail makes err, unless it is nil, final. After a failed sync the kernel calls
// the lost pages clean, so a later success would prove nothing.
func (f *File) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	err = f.pathError(op, err)
	final := fmt.Errorf("an earlier write or sync failed; reopen the file and write again: %w", err)
	f.failure.CompareAndSwap(nil, &final)
	return err
}

func (f *File) failed() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}
