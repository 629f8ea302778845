package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// writeNew makes a durable file by fill, or none.
func writeNew(dir *vfs.Dir, path string, mode fs.FileMode, fill func(*vfs.File) error) error {
	// A file left by a crash may have pages that a failed sync marked clean, so it is not reused.
	if err := dir.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := dir.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	_ = file.DropCache(0, 0) // only a hint
	if err = errors.Join(err, file.Close()); err != nil {
		_ = dir.Remove(path) // the next attempt tries again
	}
	return err
}

// WriteWhole makes to by fill, so that it appears whole or not at all.
func WriteWhole(dir *vfs.Dir, temporary, to string, mode fs.FileMode, fill func(*vfs.File) error) error {
	if err := writeNew(dir, temporary, mode, fill); err != nil {
		return err
	}
	return dir.Rename(temporary, to)
}

// CopyReadable copies a range of bytes to the same offsets of dst, but for unreadable pages.
func CopyReadable(ctx context.Context, dst io.WriterAt, src vfs.ReadFunc, from, to int64) error {
	_, err := src.EachReadable(from, to, func(p []byte, offset int64) error {
		if err := ctx.Err(); err != nil || len(p) == 0 {
			return err
		}
		_, err := dst.WriteAt(p, offset)
		return err
	})
	return err
}

// Shared reports whether a file has a second name, as it has after `cp -al`.
func Shared(dir *vfs.Dir, path string) bool {
	info, err := dir.Stat(path)
	return err == nil && vfs.Identify(info).Links > 1
}

// Unshare durably replaces a Shared file by a copy, so that writing it leaves the other name's bytes alone.
func Unshare(dir *vfs.Dir, path, temporary string) (replaced bool, err error) {
	info, err := dir.Stat(path)
	if err != nil || vfs.Identify(info).Links <= 1 {
		return false, nil // whoever writes the file reports what is wrong with it
	}
	old, err := dir.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return false, err
	}
	defer old.Close() //nolint:errcheck // only read
	err = WriteWhole(dir, temporary, path, info.Mode().Perm(), func(file *vfs.File) error {
		return cmp.Or(CopyReadable(context.Background(), file, old.ReadAt, 0, info.Size()), file.Truncate(info.Size()))
	})
	if err != nil {
		return false, fmt.Errorf("%s has a hard link, and must be copied before it is written: %w", path, err)
	}
	return true, dir.SyncDir(dir.Path())
}

// UnshareSegment is Unshare for a segment. A new epoch must follow, as only that makes readers open it again.
func UnshareSegment(dir *vfs.Dir, log format.LogID, sequence uint64) (replaced bool, err error) {
	// Open deletes a free file, should this one be left.
	return Unshare(dir, dir.Join(log.SegmentName(sequence)), dir.Join(log.FreeName(0)))
}
