package vfs

import (
	"errors"
	"io"
	"io/fs"
)

// ReadAt fills p from off, as io.ReaderAt does: a short read comes with io.EOF.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := f.checkIO(off, int64(len(p))); err != nil {
		return 0, pathError("read", f.name, err)
	}
	done := 0
	for done < len(p) {
		n, err := f.pread(p[done:], off+int64(done))
		done += max(n, 0)
		switch {
		case interrupted(err):
		case err != nil && !errors.Is(err, io.EOF):
			return done, pathError("read", f.name, err)
		case done < len(p) && (n == 0 || f.direct && f.endsBy(off+int64(done))):
			return done, io.EOF
		}
	}
	return done, nil
}

// endsBy reports whether the file has no bytes at off. A direct read can't ask: at
// an unaligned end, some file systems answer EINVAL.
func (f *File) endsBy(off int64) bool {
	info, err := f.handle.Stat()
	return err == nil && info.Size() <= off
}

// WriteAt writes all of p at off, or says why not.
func (f *File) WriteAt(p []byte, off int64) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := f.checkIO(off, int64(len(p))); err != nil {
		return 0, pathError("write", f.name, err)
	}
	n, err := f.writeAll(p, off)
	return n, pathError("write", f.name, err)
}

func (f *File) writeAll(p []byte, off int64) (int, error) {
	done := 0
	for done < len(p) {
		n, err := f.pwrite(p[done:], off+int64(done))
		done += max(n, 0)
		if err := writeError(n, err); err != nil {
			return done, err
		}
	}
	return done, nil
}

// WriteGather writes bufs back to back at off, in one system call for each
// [MaxGather] of them. It leaves bufs unchanged.
func (f *File) WriteGather(bufs [][]byte, off int64) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var total int64
	for _, buf := range bufs {
		total += int64(len(buf))
	}
	if err := f.checkIO(off, total); err != nil {
		return 0, pathError("write", f.name, err)
	}
	n, err := f.gatherAll(bufs, off)
	return n, pathError("write", f.name, err)
}

func (f *File) gatherAll(bufs [][]byte, off int64) (int, error) {
	done := 0
	bufs, _ = skip(bufs, 0)
	for len(bufs) > 0 {
		n, err := f.pwritev(bufs[:min(len(bufs), MaxGather)], off+int64(done))
		n = max(n, 0)
		done += n
		if err := writeError(n, err); err != nil {
			return done, err
		}
		var partial int
		if bufs, partial = skip(bufs, n); partial > 0 {
			n, err := f.writeAll(bufs[0][partial:], off+int64(done))
			done += n
			if err != nil {
				return done, err
			}
			bufs, _ = skip(bufs[1:], 0)
		}
	}
	return done, nil
}

// skip drops the buffers that n bytes cover, and returns how far n reaches into the next.
func skip(bufs [][]byte, n int) (rest [][]byte, partial int) {
	for len(bufs) > 0 && len(bufs[0]) <= n {
		n -= len(bufs[0])
		bufs = bufs[1:]
	}
	return bufs, n
}

// writeError returns nil if a write loop should go on after this result.
func writeError(n int, err error) error {
	switch {
	case interrupted(err):
		return nil
	case err == nil && n == 0:
		return io.ErrShortWrite
	}
	return err
}

func (f *File) checkIO(off, n int64) error {
	if f.handle == nil {
		return fs.ErrClosed
	}
	return checkRange(off, n)
}
