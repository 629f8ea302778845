package store

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// Kept is a directory inside a log's, which holds its files as they were before a change.
type Kept struct {
	dir  *vfs.Dir
	path string
	mode fs.FileMode
}

// Keep copies the control file and the given segments into the directory path, as far as they exist and can be read.
// The names in it are durable once the caller has synced it.
func Keep(
	ctx context.Context, dir *vfs.Dir, path string, id format.LogID, sequences []uint64, mode fs.FileMode,
) (Kept, error) {
	k := Kept{dir, path, mode}
	if err := dir.MkdirAll(path, vfs.DirMode(mode)); err != nil {
		return k, err
	}
	// An earlier attempt may have made the directory and died. Nothing moves into one that can vanish.
	if err := dir.SyncDir(dir.Path()); err != nil {
		return k, err
	}
	err := k.copy(ctx, format.ControlName)
	for i := 0; i < len(sequences) && err == nil; i++ {
		err = k.copy(ctx, id.SegmentName(sequences[i]))
	}
	return k, err
}

func (k Kept) copy(ctx context.Context, name string) error {
	src, err := k.dir.Open(k.dir.Join(name), os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer src.Close() //nolint:errcheck // only read
	return k.Save(name, func(dst *vfs.File) error {
		return CopyReadable(ctx, dst, src.ReadAt, 0,
			format.MaxSegmentSize)
	})
}

// Save makes a file by fill, unless an earlier attempt has. That one's is older, and so better.
func (k Kept) Save(name string, fill func(*vfs.File) error) error {
	to := filepath.Join(k.path, name)
	if _, err := k.dir.Stat(to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return WriteWhole(k.dir, to+".new", to, k.mode, fill)
}

// Patch changes a file in place, and syncs it.
func Patch(dir *vfs.Dir, path string, change func(*vfs.File) error) error {
	file, err := dir.Open(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err = change(file); err == nil {
		if err = file.Datasync(); err != nil {
			_ = file.DropCache(0, 0) // or the next attempt would take the pages for written
		}
	}
	return errors.Join(err, file.Close())
}

// PatchAt is Patch that writes b at offset.
func PatchAt(dir *vfs.Dir, path string, b []byte, offset int64) error {
	return Patch(dir, path, func(file *vfs.File) error {
		_, err := file.WriteAt(b, offset)
		return err
	})
}

// Confirm makes a file durable as it is, with its size.
func Confirm(dir *vfs.Dir, path string, flag int) error {
	file, err := dir.Open(path, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Restore durably gives a segment a file that can be written in place, with the given header and
// its size. It makes a new file of what can be read if the old one is missing, has unreadable pages
// or has another name.
func Restore(
	ctx context.Context, dir *vfs.Dir, header format.SegmentHeader, owner format.Owner, mode fs.FileMode,
) error {
	path := dir.Join(header.Log.SegmentName(header.Sequence))
	replace := func(old vfs.ReadFunc) error {
		// Open deletes a free file, should this one be left.
		err := WriteWhole(dir, dir.Join(header.Log.FreeName(0)), path, mode, func(f *vfs.File) error {
			if err := CopyReadable(ctx, f, old, 0, header.Size); err != nil {
				return err
			}
			return stamp(f, header, owner)
		})
		if err != nil {
			return err
		}
		return dir.SyncDir(dir.Path())
	}
	file, err := dir.Open(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return replace(bytes.NewReader(nil).ReadAt)
	}
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it is synced if it is written
	info, err := file.Stat()
	if err != nil {
		return err
	}
	bad, err := vfs.ReadFunc(file.ReadAt).EachReadable(0, header.Size, func([]byte, int64) error { return ctx.Err() })
	switch {
	case err != nil:
		return err
	case bad >= 0 || vfs.Identify(info).Links > 1:
		return replace(file.ReadAt)
	}
	if err := stamp(file, header, owner); err != nil {
		return err
	}
	if err = file.Sync(); err != nil {
		_ = file.DropCache(0, 0) // or the next attempt would take the header for written
	}
	return err
}

func stamp(file *vfs.File, header format.SegmentHeader, owner format.Owner) error {
	if err := file.Truncate(header.Size); err != nil {
		return err
	}
	_, err := file.WriteAt(header.Encode(owner), 0)
	return err
}
