package control

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// ErrLocked reports that a log already has a writer.
var ErrLocked = errors.New("log is locked by another writer")

// Lock is the right to write a log. Its file also carries the published end. It is safe for concurrent use.
type Lock struct {
	dir  *vfs.Dir
	mode fs.FileMode
	info atomic.Pointer[fs.FileInfo] // of file

	mu      sync.Mutex
	file    *vfs.File
	encoded [format.EndSize]byte
	line    int64
}

// Acquire takes the writer's lock on dir, or fails at once with ErrLocked.
func Acquire(dir *vfs.Dir, mode fs.FileMode) (*Lock, error) {
	l := &Lock{dir: dir, mode: mode}
	// Only a file that is known to be new is given to the directory's owner.
	file, err := dir.Open(l.Path(), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		file, err = dir.Open(l.Path(), os.O_RDWR|os.O_CREATE, mode)
	}
	if err != nil {
		return nil, err
	}
	if err = take(file); err == nil {
		err = l.use(file)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return l, nil
}

func (l *Lock) use(file *vfs.File) error {
	info, err := file.Stat()
	if err == nil {
		l.file = file
		l.info.Store(&info)
	}
	return err
}

func take(file *vfs.File) error {
	ok, err := file.TryLock(true)
	if err != nil {
		return err
	}
	if !ok {
		return fmt.Errorf("%w, which holds %s", ErrLocked, file.Name())
	}
	size, err := file.Size()
	if err != nil {
		return err
	}
	if size < format.LockSize {
		if _, err := file.WriteAt(make([]byte, format.LockSize), 0); err != nil {
			return err
		}
	}
	// The block is claimed for good now, so that the log still opens once the disk is full. Whoever
	// wrote it may have died before its own sync.
	return file.Sync()
}

// Path returns the name of the lock file.
func (l *Lock) Path() string { return l.dir.Join(format.LockName) }

// Publish writes the published end by a system call. A store into a mapping of a frozen file system
// could not be preempted, and so would stop the whole process at its next collection.
func (l *Lock) Publish(end *format.End) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	end.Put(&l.encoded)
	l.line ^= format.Line
	_, err := l.file.WriteAt(l.encoded[:], l.line)
	return err
}

// Map maps the lock file, for a writer on pmem to publish with no system call.
func (l *Lock) Map() (*mapping.Mapping, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return mapping.Map(l.file, format.LockSize, true)
}

// Info describes the lock file. It returns the same value until that is restored.
func (l *Lock) Info() fs.FileInfo { return *l.info.Load() }

// Lost reports whether the lock file has been deleted or replaced.
func (l *Lock) Lost() bool { return l.dir.Replaced(l.Path(), l.Info()) }

// Restore puts a lock file that holds end in the place of a lost one. It appears whole, as readers may be looking.
func (l *Lock) Restore(end *format.End) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	temporary := l.dir.Join(format.NewLockName)
	_ = l.dir.Remove(temporary) // if it stays, Open fails
	file, err := l.dir.Open(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, l.mode)
	if err != nil {
		return err
	}
	contents, old := make([]byte, format.LockSize), l.file
	end.Put((*[format.EndSize]byte)(contents))
	end.Put((*[format.EndSize]byte)(contents[format.Line:]))
	if _, err = file.WriteAt(contents, 0); err == nil {
		_, err = file.TryLock(true)
	}
	if err == nil {
		err = l.dir.Rename(temporary, l.Path())
	}
	if err == nil {
		err = l.use(file)
	}
	if err != nil {
		return errors.Join(err, l.dir.Remove(temporary), file.Close())
	}
	// A reader that has the old file open finds no end there, and opens the new one.
	_, _ = old.WriteAt(make([]byte, 2*format.Line), 0)
	old.Discard()
	return nil
}

// Close releases the lock.
func (l *Lock) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Close()
}

// EndSlots is the two lines of a mapping in which a writer publishes its end. It is for one goroutine at a time.
type EndSlots struct {
	Mapping *mapping.Mapping
	Offset  int64 // a multiple of two lines
	Key     uint64

	encoded [format.EndSize]byte
}

// Publish stores end in the line that it did not use last, so that one is always whole.
func (s *EndSlots) Publish(end *format.End) error {
	end.PutKeyed(&s.encoded, s.Key)
	s.Offset ^= format.Line
	return s.Mapping.CopyWords(s.encoded[:], s.Offset)
}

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
	Dir   *vfs.Dir
	file  *vfs.File
	lines [2 * format.Line]byte
}

// ErrNoEnd reports a lock file that has been deleted or wiped. A writer puts it back, but not while it is idle.
var ErrNoEnd = errors.New("lock file does not hold the writer's position")

// Latest returns the writer's latest published end.
func (r *EndReader) Latest() (end format.End, err error) {
	for range 2 { // the file that is open may have been replaced
		if end, err = r.read(); err == nil {
			return end, nil
		}
		_ = r.Close() // only read
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNoEnd
	}
	return end, err
}

func (r *EndReader) read() (end format.End, err error) {
	if r.file == nil {
		if r.file, err = r.Dir.Open(r.Dir.Join(format.LockName), os.O_RDONLY, 0); err != nil {
			return end, err
		}
	}
	for range 100 { // a reader can meet the writer in each line in turn
		if _, err := r.file.ReadAt(r.lines[:], 0); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return end, err
		}
		if end, ok := format.ParseEnds(&r.lines); ok {
			return end, nil
		}
	}
	return end, ErrNoEnd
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
