package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/reader"
)

// Destination is where a backup goes.
type Destination struct {
	path   string
	config Config
	write  func(context.Context, *reader.Follower, string, Config) error
}

// Locate looks at what is at dst, and refuses what config does not allow.
func Locate(dst string, config Config) (Destination, error) {
	path, err := vfs.Resolve(dst)
	if err != nil {
		return Destination{}, err
	}
	d := Destination{path, config, fillVacant}
	switch _, err := vfs.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		if target, err := os.Readlink(path); err == nil {
			return d, fmt.Errorf("%s is a link to %s: %w", dst, target, fs.ErrNotExist)
		}
		d.write = copyBeside
	case err != nil:
		return d, err
	default:
		if names, err := vfs.ReadDir(path); err == nil && vacant(names) {
			break
		}
		if !config.Update {
			return d, fmt.Errorf("%s: %w; a backup needs a new or empty directory, unless it is an update", dst,
				fs.ErrExist)
		}
		d.write = updateCopy
		return d, nil
	}
	if config.MustExist {
		return d, fmt.Errorf("%s holds no backup to update: %w", dst, fs.ErrNotExist)
	}
	return d, nil
}

// Write makes or updates the backup.
func (d Destination) Write(ctx context.Context, source *reader.Follower) error {
	return d.write(ctx, source, d.path, d.config)
}

// copyBeside makes a durable copy in a new directory, and then gives that the name dst. After an error or a panic
// nothing is left.
func copyBeside(ctx context.Context, source *reader.Follower, dst string, config Config) error {
	sweep(source.Catalog.Dir(), dst)
	target, err := createPartial(source.Catalog.Dir(), dst, config.Mode)
	if err != nil {
		return err
	}
	whole := false
	defer func() {
		if !whole {
			_ = target.discard() // what is left is no log
		}
	}()
	b := newBackup(source, target.Dir, config)
	if err := b.retry(ctx, b.fill); err != nil {
		return err
	}
	if err := target.release(); err != nil {
		return err
	}
	whole = true
	return publish(target.Path(), dst)
}

// publish gives a finished copy its name, or else removes it.
func publish(partial, dst string) error {
	err := vfs.RenameNoReplace(partial, dst)
	if err == nil {
		if err = vfs.SyncAncestors(dst); err == nil {
			return nil
		}
		// The name may be durable even so. No file goes until it is known not to be.
		if vfs.RenameNoReplace(dst, partial) != nil || vfs.SyncDir(filepath.Dir(dst)) != nil {
			return err
		}
	}
	_ = Discard(partial) // what is left is no log
	return err
}

// fillVacant copies into a directory that exists. Until it is whole, a file there says that it is no log.
func fillVacant(ctx context.Context, source *reader.Follower, dst string, config Config) error {
	dir, err := vfs.OpenDir(dst)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // it is synced
	if err := source.Catalog.Dir().AdoptVacant(dir, config.Mode); err != nil {
		return err
	}
	if err := vfs.SyncAncestors(dst); err != nil {
		return err
	}
	marker, err := claim(dir, config.Mode)
	if err != nil {
		return err
	}
	whole := false
	defer func() { unclaim(dir, marker, whole) }()
	b := newBackup(source, dir, config)
	err = b.retry(ctx, b.fill)
	whole = err == nil
	return err
}
