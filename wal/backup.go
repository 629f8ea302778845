package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/wal/internal/backup"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/writer"
)

const (
	defaultBackupWorkers = 4
	maxBackupWorkers     = 64
	defaultBackupBlock   = 1 << 20
	maxBackupBlock       = 16 << 20
)

// BackupKind says what an update does with the records that a backup's source has dropped from its front.
// It is empty for a log that is no backup.
type BackupKind string

const (
	// BackupMirror drops them too.
	BackupMirror BackupKind = "mirror"
	// BackupHistory keeps them.
	BackupHistory BackupKind = "history"
	// BackupUnknown is from an older format, which did not say. The first update that drops records from it keeps
	// their files in a directory "cut-*", and makes it a mirror.
	BackupUnknown BackupKind = "unknown"
)

var backupKinds = [...]BackupKind{format.Mirror: BackupMirror, format.History: BackupHistory,
	format.EitherBackup: BackupUnknown}

// BackupOptions configure Backup. The zero value, like a nil *BackupOptions, copies at full speed
// and leaves the page cache as it found it.
type BackupOptions struct {
	// Workers is how many segments are copied at once: up to 64, and by default 4.
	Workers int
	// Progress, if set, hears how many of the live bytes have been copied, on the goroutine that
	// called Backup. Both figures can change if a truncation overtakes the copy.
	Progress func(done, total int64)
	// BytesPerSecond limits all workers together; 0 is no limit.
	BytesPerSecond int64
	// Direct writes the copy with direct I/O.
	Direct bool
	// KeepCache leaves what is read and written in the page cache. It excludes Direct.
	KeepCache bool
	// BlockSize is the size of each write: a multiple of 4 KiB up to 16 MiB, and by default 1 MiB.
	// Direct rounds it up to whole sectors.
	BlockSize int
	// Update lets dst be an earlier backup of this log. Only what is new is then copied.
	Update bool
	// MustExist, which needs Update, makes a dst that holds no backup fs.ErrNotExist, as when its volume is not
	// mounted.
	MustExist bool
	// History, which needs Update, makes dst a history: from now on it keeps the records that the log drops from its
	// front, whatever later updates are given. It stays one if it is opened for TruncateFront alone.
	History bool
	// Next, unless it is 0, ends the copy before that index. The meta is the log's latest all the same.
	// A Next outside Bounds is ErrNotFound, and one inside a batch is fs.ErrInvalid.
	Next uint64
}

// Backup copies the log to the new directory dst, while appends and truncations go on. It works on
// a read-only Log too, and so from another process. The copy is the log at one moment during the
// call: its meta and its durable records, those in the buffer too, each checksummed on the way.
// It opens like any closed log, rolled back and without a buffer, and its files have the log's mode. If root
// makes it, it belongs to the owner of the log's control file.
//
// Segments that are truncated meanwhile keep their space until they are copied, except for those
// truncated while the disk is full. A copy that truncations overtake 32 times fails.
//
// A new dst appears whole and durable or not at all. The work is done beside it, in
// a directory whose name ends in ".partial". A crash can leave that behind, and the next Backup
// to dst removes it. A dst that is an empty directory, or holds only lost+found, is filled instead,
// and is no log until it is whole.
//
// With Update, a dst that exists is changed in place, and may be read meanwhile. After a crash or a
// failure it is a whole log, with at least the records that it shares with this one. If this log has been
// cut at its back, so is dst, which keeps the files that lose records in a directory "cut-*".
// Update leaves dst as it was, and returns
//   - fs.ErrInvalid if dst is another log's, was opened for writing, is of a later state than this
//     log's, or already ends after Next;
//   - fs.ErrInvalid if dst is a history and would lose records that TruncateBack did not cut, as after a restore;
//   - fs.ErrInvalid if dst would lose records that this log has lost to damage;
//   - ErrNotFound if dst is a history, and this log was Reset or has dropped records that dst lacks;
//   - ErrLocked if another update is under way.
func (l *Log) Backup(ctx context.Context, dst string, opts *BackupOptions) error {
	return l.wrapUnlessDone(ctx, "back up", l.backup(ctx, dst, cmp.Or(opts, new(BackupOptions))))
}

func (l *Log) backup(ctx context.Context, dst string, opts *BackupOptions) error {
	config, err := opts.config()
	if err != nil {
		return err
	}
	config.Mode, config.KeepsMode = l.options.Mode|0o600, l.keepsMode
	destination, err := backup.Locate(dst, config)
	if err != nil {
		return err
	}
	// A Log that has failed, or cannot write, still has durable records to copy.
	if err := l.change("", (*writer.Writer).Commit); errors.Is(err, ErrClosed) {
		return ErrClosed
	}
	// The copy reads as another process would, so it holds nothing that the Log needs.
	files, err := l.openFiles(l.files.Dir.Path())
	if err == nil {
		defer files.Close() //nolint:errcheck // only read
	}
	if err := l.control.CheckPath(); err != nil {
		return fmt.Errorf("%w (%w)", err, fs.ErrNotExist)
	}
	if err != nil {
		return err
	}
	source, err := reader.Follow(files)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // only read
	return destination.Write(ctx, source)
}

func (o *BackupOptions) config() (backup.Config, error) {
	config := backup.Config{
		Workers: cmp.Or(o.Workers, defaultBackupWorkers), BlockSize: cmp.Or(o.BlockSize, defaultBackupBlock),
		BytesPerSecond: o.BytesPerSecond, Progress: o.Progress, Next: o.Next, History: o.History,
		Update: o.Update, MustExist: o.MustExist,
	}
	switch {
	case o.Workers < 0 || o.Workers > maxBackupWorkers:
		return config, invalid("Workers %d is not between 1 and %d", o.Workers, maxBackupWorkers)
	case o.BlockSize < 0 || o.BlockSize > maxBackupBlock || o.BlockSize%pagecache.Page != 0:
		return config, invalid("BlockSize %d is not a multiple of 4 KiB up to 16 MiB", o.BlockSize)
	case o.BytesPerSecond < 0:
		return config, invalid("BytesPerSecond %d is negative", o.BytesPerSecond)
	case o.History && !o.Update:
		return config, invalid("History needs Update")
	case o.MustExist && !o.Update:
		return config, invalid("MustExist needs Update")
	case o.Direct && o.KeepCache:
		return config, invalid("Direct and KeepCache exclude each other")
	case o.Direct:
		config.Cache = pagecache.Bypass
	case o.KeepCache:
		config.Cache = pagecache.Keep
	}
	return config, nil
}
