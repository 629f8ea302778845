package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// ErrLocked reports that a log already has a writer.
var ErrLocked = errors.New("log is locked by another writer")

// Lock is the right to write a log. Its file also carries the published end.
type Lock struct {
	file    *vfs.File
	mapped  *mapping.Mapping
	encoded [format.EndSize]byte
	line    int64
}

// Acquire takes the writer's lock on dir, or fails at once with ErrLocked.
func Acquire(dir string, mode fs.FileMode) (*Lock, error) {
	file, err := vfs.Open(filepath.Join(dir, format.LockName), os.O_RDWR|os.O_CREATE, mode)
	if err != nil {
		return nil, err
	}
	l := &Lock{file: file}
	if err := l.take(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return l, nil
}

func (l *Lock) take() error {
	ok, err := l.file.TryLock(true)
	if err != nil {
		return err
	}
	if !ok {
		return fmt.Errorf("%w, which holds %s", ErrLocked, l.file.Name())
	}
	size, err := l.file.Size()
	if err != nil {
		return err
	}
	if size < format.LockSize {
		if _, err := l.file.WriteAt(make([]byte, format.LockSize), 0); err != nil {
			return err
		}
	}
	// The block is claimed for good now, so that the log still opens once the disk is full. Whoever
	// wrote it may have died before its own sync.
	if err := l.file.Sync(); err != nil {
		return err
	}
	l.mapped, err = mapping.Map(l.file, format.LockSize, true)
	return err
}

// Path returns the name of the lock file.
func (l *Lock) Path() string { return l.file.Name() }

// Publish stores the published end, without a system call. Calls must not overlap.
func (l *Lock) Publish(end *format.End) error {
	end.Put(&l.encoded)
	l.line ^= format.Line
	return l.mapped.CopyWords(l.encoded[:], l.line)
}

// Close releases the lock.
func (l *Lock) Close() error { return errors.Join(l.mapped.Close(), l.file.Close()) }

// Announce tells readers to trust the published end from now until Close, by locking the control file.
// The writer's lock cannot say that, as it is held during recovery too, when the published end is stale.
func (f *File) Announce(lock *Lock, end *format.End) error {
	for range 2 { // both lines: the other may hold anything
		if err := lock.Publish(end); err != nil {
			return err
		}
	}
	// Where a lock can only be tested by taking it, a reader may hold this one for a moment.
	for range 100 {
		if ok, err := f.file.TryLock(true); ok || err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return fmt.Errorf("%w, which holds %s", ErrLocked, f.file.Name())
}

// Announced reports whether a live writer has called Announce.
func (f *File) Announced() (bool, error) { return f.file.Locked() }

// EndReader reads what a writer in another process publishes. Calls must not overlap.
type EndReader struct {
	Dir   string
	file  *vfs.File
	lines [2 * format.Line]byte
}

// Latest returns the writer's latest published end.
func (r *EndReader) Latest() (format.End, error) {
	if r.file == nil {
		file, err := vfs.Open(filepath.Join(r.Dir, format.LockName), os.O_RDONLY, 0)
		if err != nil {
			return format.End{}, err
		}
		r.file = file
	}
	for range 1000 {
		if _, err := r.file.ReadAt(r.lines[:], 0); err != nil {
			return format.End{}, fmt.Errorf("read the writer's position from %s: %w", r.file.Name(), err)
		}
		if end, ok := format.ParseEnds(&r.lines); ok {
			return end, nil
		}
	}
	return format.End{}, fmt.Errorf("%s does not hold the writer's position", r.file.Name())
}

// Close closes the lock file. Latest opens it again, so it follows a file that was replaced.
func (r *EndReader) Close() error {
	if r.file == nil {
		return nil
	}
	file := r.file
	r.file = nil
	return file.Close()
}
