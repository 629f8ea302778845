package control

import (
	"errors"
	"io/fs"
	"os"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Create makes the control file of dir. It appears whole or not at all; its name is durable
// once the caller has synced dir.
func Create(dir *vfs.Dir, state *format.Control, mode fs.FileMode) error {
	return create(dir, state, mode, dir.RenameNoReplace)
}

func create(dir *vfs.Dir, state *format.Control, mode fs.FileMode, rename func(from, to string) error) error {
	temporary := dir.Join(format.NewControlName)
	// A file left by a crash may have pages that a failed sync marked clean, so it is not reused.
	if err := dir.Remove(temporary); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := dir.Open(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	slots, slot := make([]byte, format.ControlSize), state.Encode()
	copy(slots, slot)
	copy(slots[format.SlotSize:], slot)
	if _, err = file.WriteAt(slots, 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = rename(temporary, dir.Join(format.ControlName))
	}
	if err != nil {
		_ = dir.Remove(temporary) // the next Create tries again
	}
	return err
}

// Overwrite durably gives dir a control file with the given state, whatever it has now. Where it
// can, it writes in place, which needs no space. The caller holds the writer's lock.
func Overwrite(dir *vfs.Dir, state *format.Control, mode fs.FileMode) error {
	file, err := dir.Open(dir.Join(format.ControlName), os.O_RDWR, 0)
	if err == nil {
		err = errors.Join((&File{dir: dir, file: file}).overwrite(state), file.Close())
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errUnreadable) {
		return err
	}
	if err := create(dir, state, mode, dir.Rename); err != nil {
		return err
	}
	return dir.SyncDir(dir.Path())
}

var errUnreadable = errors.New("control file has an unreadable page")

func (f *File) overwrite(state *format.Control) error {
	err := f.loadOnce()
	switch {
	case f.damage != nil && f.damage.Cause != nil:
		return errUnreadable
	case err == nil:
		err = f.Sync()
	case errors.Is(err, format.ErrCorrupt):
		f.state.Store(state)
		err = f.file.Truncate(format.ControlSize)
	}
	if err != nil {
		return err
	}
	return f.Update(func(next *format.Control) {
		generation := next.Generation
		*next = *state
		next.Generation = generation
	})
}
