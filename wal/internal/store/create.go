package store

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// Create makes the control file of dir. It appears whole or not at all; its name is durable
// once the caller has synced dir.
func Create(dir *vfs.Dir, state *format.Control, mode fs.FileMode) error {
	return create(dir, state, mode, dir.RenameNoReplace)
}

func create(dir *vfs.Dir, state *format.Control, mode fs.FileMode, rename func(from, to string) error) error {
	temporary, slot := dir.Join(format.NewControlName), state.Encode()
	err := writeNew(dir, temporary, mode, func(file *vfs.File) error {
		if _, err := file.WriteAt(make([]byte, format.ControlSize), 0); err != nil {
			return err
		}
		return cmp.Or(writeSlot(file, 0, slot, 0), writeSlot(file, 1, slot, 0))
	})
	if err == nil {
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
	f := &Control{dir: dir}
	err := f.open(os.O_RDWR)
	if err == nil {
		err = f.overwrite(state)
		err = errors.Join(err, f.Close())
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNotInPlace) {
		return err
	}
	if err := create(dir, state, mode, dir.Rename); err != nil {
		return err
	}
	return dir.SyncDir(dir.Path())
}

var errNotInPlace = errors.New("control file has an unreadable page, or another name")

func (f *Control) overwrite(state *format.Control) error {
	err := f.loadOnce()
	switch {
	case f.damage != nil && f.damage.Cause != nil:
		return errNotInPlace
	case err == nil:
		err = f.Sync()
	case errors.Is(err, format.ErrCorrupt) && Shared(f.dir, f.file.Name()):
		return errNotInPlace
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
