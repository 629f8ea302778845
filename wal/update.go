package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/backup"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// update is Backup to a directory that exists.
func (l *Log) update(ctx context.Context, source *recovery.Follower, dst string, config backup.Config) error {
	dir, err := l.openDir(dst)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // it is synced if it is changed
	file, err := store.Open(dir, true)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w, and holds no log; the first backup needs a new or empty directory", dst, fs.ErrExist)
	}
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // likewise
	// The backup that made dst may have died before its name was durable.
	if err := syncAncestors(dst); err != nil {
		return err
	}
	return backup.Update(ctx, source, recovery.Log{Dir: dir, Control: file, Source: new(medium.Reader)}, config)
}

// backUpInto is Backup to a directory that is vacant.
func backUpInto(ctx context.Context, source *recovery.Follower, from *vfs.Dir, dst string, config backup.Config) error {
	dir, err := vfs.OpenDir(dst)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // it is synced
	if err := from.AdoptVacant(dir, config.Modes.File); err != nil {
		return err
	}
	if err := syncAncestors(dst); err != nil {
		return err
	}
	return backup.Fill(ctx, source, dir, config)
}
