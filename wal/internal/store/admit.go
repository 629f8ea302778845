package store

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// The reasons for which a log refuses a writer. Package wal documents them.
var (
	ErrOwner      = errors.New("log has another owner")
	ErrRolledBack = errors.New("log is rolled back")
)

// Applicant is someone who would write a log.
type Applicant struct {
	Owner          string
	RefuseRollback bool
}

// Admit fails if the log in the given state is not for a.
func (a Applicant) Admit(state *format.Control) error {
	owner := state.Owner
	switch {
	case owner.Known && owner.Name == "" && a.Owner != "":
		return fmt.Errorf("%w: it was made with no owner, and not by %q", ErrOwner, a.Owner)
	case owner.Known && owner.Name != a.Owner:
		return fmt.Errorf("%w: it belongs to %q", ErrOwner, owner.Name)
	case state.RolledBack && a.RefuseRollback:
		return fmt.Errorf("%w: it is a backup, or a repair or a salvage has given up some of it", ErrRolledBack)
	}
	return nil
}

// Peek refuses a log that is newer, or that admit refuses. It comes before the writer's lock, since taking that can
// create or write its file. Other faults are left for the reading of the control file under the lock.
func Peek(dir *vfs.Dir, admit func(*format.Control) error) error {
	file, err := Open(dir, false)
	if err == nil {
		return errors.Join(admit(file.State()), file.Close())
	}
	if errors.Is(err, format.ErrVersion) {
		return err
	}
	return nil
}

// OpenAlone opens the control file for writing. It keeps a second writer out even if the first one's lock file was
// deleted.
func OpenAlone(dir *vfs.Dir) (*Control, error) {
	file, err := Open(dir, true)
	if err != nil {
		return nil, err
	}
	live, err := file.Announced()
	if live {
		err = fmt.Errorf("%w, which holds %s", ErrLocked, file.file.Name())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// LazyLock is the writer's lock for a tool. A log without a lock file, such as a backup, gets one only if there is
// work to do.
type LazyLock struct {
	Dir  *vfs.Dir
	Mode fs.FileMode
	lock *Lock
}

// Held reports whether the lock has been taken.
func (l *LazyLock) Held() bool { return l.lock != nil }

// Take takes the lock, unless it is Held.
func (l *LazyLock) Take() (err error) {
	if !l.Held() {
		l.lock, err = Acquire(l.Dir, l.Mode)
	}
	return err
}

// TakeIfPresent is Take if the lock file exists.
func (l *LazyLock) TakeIfPresent() error {
	if _, err := l.Dir.Stat(l.Dir.Join(format.LockName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return l.Take()
}

// TakeUnchanged is Take that fails if a writer has come since file held the state that was examined.
func (l *LazyLock) TakeUnchanged(file *Control, examined *format.Control) error {
	if err := l.Take(); err != nil {
		return err
	}
	now, err := file.Reload()
	if err == nil && now != examined {
		return fmt.Errorf("%w, which has just changed %s", ErrLocked, l.Dir.Path())
	}
	return err
}

// Release gives the lock up, if it is Held. Its file holds nothing that must last.
func (l *LazyLock) Release() {
	if l.Held() {
		_ = l.lock.Close()
	}
}
