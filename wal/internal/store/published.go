package store

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// LockContents is what a lock file says of its last writer. What it does not say is zero.
type LockContents struct {
	format.Holder
	End format.End
	// Original is true if the file is the one that its Holder wrote. A copy may be newer than the copies beside it.
	Original bool
	// Held is true if a process has the lock now.
	Held bool
	// Err is a failure to read the file that may pass. Nothing must then be concluded from the rest.
	Err error
}

// ReadLock reads the lock file of dir, if it can.
func ReadLock(dir *vfs.Dir) (c LockContents) {
	dir.WithFile(dir.Join(format.LockName), os.O_RDONLY, func(f *vfs.File) { c.Held, _ = f.Locked() })
	var b [format.HolderOffset + format.HolderSize]byte
	file, err := dir.ReadStart(dir.Join(format.LockName), b[:])
	if !errors.Is(err, fs.ErrPermission) {
		c.Err = err
	}
	c.End, _ = format.ParseEnds((*[2 * format.Line]byte)(b[:]))
	if holder, ok := format.ParseHolder((*[format.HolderSize]byte)(b[format.HolderOffset:])); ok {
		c.Holder, c.Original = holder, holder.Inode != 0 && holder.Inode == file.Inode
	}
	return c
}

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

// FindWriter reports whether the log in dir has a live writer, even one whose lock file or control file was deleted.
// process is that writer's or the one's that crashed, or 0.
func FindWriter(dir *vfs.Dir) (live bool, process uint32, err error) {
	lock := ReadLock(dir)
	file, err := Open(dir, false)
	if err != nil {
		return lock.Held, 0, err
	}
	defer file.Close() //nolint:errcheck // only read
	announced, err := file.Announced()
	// Until a new writer has announced itself, the lock file names the one before.
	if state := file.State(); lock.Original && lock.Log == state.Log && announced == lock.Held && !state.Clean {
		process = lock.Process
	}
	return announced || lock.Held, process, err
}

// HasOtherWriter is FindWriter for a caller that may itself hold the lock file, of a log that may lack a control file.
func HasOtherWriter(dir *vfs.Dir, holdsLock bool) bool {
	file, err := Open(dir, false)
	announced := false
	if err == nil {
		announced, _ = file.Announced()
		_ = file.Close() // only read
	}
	return announced || !holdsLock && ReadLock(dir).Held
}
