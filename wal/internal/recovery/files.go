package recovery

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Modes are the permissions of what Repair and Salvage create.
type Modes struct{ File, Dir fs.FileMode }

// Keep copies the control file, the buffer and the given segments into the directory kept, as far as
// they exist and can be read. The names in it are durable once the caller has synced it.
func (l Log) Keep(ctx context.Context, kept string, id format.LogID, sequences []uint64, modes Modes) error {
	dir := l.Dir
	if err := dir.MkdirAll(kept, modes.Dir); err != nil {
		return err
	}
	// An earlier attempt may have made the directory and died. Nothing moves into one that can vanish.
	if err := dir.SyncDir(dir.Path()); err != nil {
		return err
	}
	save := func(name string, fill func(io.WriterAt) error) error {
		to := filepath.Join(kept, name)
		if _, err := dir.Stat(to); !errors.Is(err, fs.ErrNotExist) {
			return err // an earlier attempt's is older, and so better
		}
		return store.WriteWhole(dir, to+".new", to, modes.File, func(f *vfs.File) error { return fill(f) })
	}
	names := []string{format.ControlName}
	for _, sequence := range sequences {
		names = append(names, id.SegmentName(sequence))
	}
	for _, name := range names {
		src, err := dir.Open(dir.Join(name), os.O_RDONLY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = errors.Join(save(name, func(dst io.WriterAt) error {
				return store.CopyReadable(ctx, dst, src.ReadAt, 0, format.MaxSegmentSize)
			}), src.Close())
		}
		if err != nil {
			return err
		}
	}
	return l.Source.Save(save)
}

// Patch changes a file in place, and syncs it.
func (l Log) Patch(path string, change func(*vfs.File) error) error {
	file, err := l.Dir.Open(path, os.O_RDWR, 0)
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

// Restore durably gives a segment a file that can be written in place, with the given header and
// its size. It makes a new file of what can be read if the old one is missing, has unreadable pages
// or has another name.
func Restore(ctx context.Context, dir *vfs.Dir, header format.SegmentHeader, owner format.Owner, mode fs.FileMode) error {
	path := dir.Join(header.Log.SegmentName(header.Sequence))
	replace := func(old vfs.ReadFunc) error {
		// Open deletes a free file, should this one be left.
		err := store.WriteWhole(dir, dir.Join(header.Log.FreeName(0)), path, mode, func(f *vfs.File) error {
			if err := store.CopyReadable(ctx, f, old, 0, header.Size); err != nil {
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
