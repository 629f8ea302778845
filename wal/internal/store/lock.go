package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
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
	log     format.LogID
	encoded [format.EndSize]byte
	line    int64
}

// Acquire takes the writer's lock on dir, or fails at once with ErrLocked.
func Acquire(dir *vfs.Dir, mode fs.FileMode) (*Lock, error) {
	l := &Lock{dir: dir, mode: mode}
	if err := dir.CheckAccess(mode); err != nil {
		return nil, err
	}
	// Only a file that is known to be new takes after the control file.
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
	if err == nil && size < format.LockSize {
		_, err = file.WriteAt(make([]byte, format.LockSize), 0)
	}
	return err
}

// fill writes all of a lock file: end in both lines, and its holder.
func (l *Lock) fill(file *vfs.File, end *format.End) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	contents := make([]byte, format.LockSize)
	end.Put((*[format.EndSize]byte)(contents))
	end.Put((*[format.EndSize]byte)(contents[format.Line:]))
	copy(contents[format.HolderOffset:], format.Holder{Process: uint32(os.Getpid()), Log: l.log,
		Inode: vfs.Identify(info).Inode}.Encode())
	_, err = file.WriteAt(contents, 0)
	return err
}

// begin durably replaces what an earlier writer published. That may be of another history, with the
// epoch that is about to begin, and would pass for evidence after a power loss. The sync also claims
// the block for good, so that the log still opens once the disk is full.
func (l *Lock) begin(log format.LogID, end *format.End) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.log = log
	var err error
	if vfs.Identify(l.Info()).Links > 1 { // the other name is a copy's
		err = l.replace(end, func(*vfs.File) {})
	} else {
		err = l.fill(l.file, end)
	}
	if err != nil {
		return err
	}
	return l.file.Sync()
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
	// A reader that has the old file open finds no end there, and opens the new one.
	return l.replace(end, func(old *vfs.File) { _, _ = old.WriteAt(make([]byte, 2*format.Line), 0) })
}

func (l *Lock) replace(end *format.End, retire func(old *vfs.File)) error {
	temporary := l.dir.Join(format.NewLockName)
	_ = l.dir.Remove(temporary) // if it stays, Open fails
	file, err := l.dir.Open(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, l.mode)
	if err != nil {
		return err
	}
	old := l.file
	if err = l.fill(file, end); err == nil {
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
	retire(old)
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
func (f *Control) Announce(lock *Lock, end *format.End) error {
	if err := lock.begin(f.State().Log, end); err != nil {
		return err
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
func (f *Control) Announced() (bool, error) { return f.file.Locked() }
