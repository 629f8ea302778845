//go:build linux

package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
)

// copyWay is a way to copy a log. The zero value is droppingCache.
type copyWay string

const (
	plainCopy     copyWay = "plain-copy"
	keepingCache  copyWay = "keep-cache"
	droppingCache copyWay = "default"
	fadviseAlone  copyWay = "fadvise-alone"
	directWrites  copyWay = "direct"
	// deviceLimit copies nothing: it only writes as many bytes.
	deviceLimit copyWay = "limit"
)

func (q backupRequest) copyTo(dst string, log *wal.Log) error {
	if q.Way == plainCopy {
		return copyAndSync(q.Log.Dir, dst)
	}
	if q.Way == deviceLimit {
		return writeAndSync(dst, log.Stats().LiveBytes)
	}
	backup := func() error {
		return log.Backup(context.Background(), dst, &wal.BackupOptions{
			Workers: q.Workers, BlockSize: q.BlockSize, KeepCache: q.Way == keepingCache, Direct: q.Way == directWrites,
		})
	}
	if q.Way == fadviseAlone {
		return withFadviseAlone(q.Copies, backup)
	}
	return backup()
}

// copyAndSync copies and syncs file by file. Like cp, io.Copy leaves the copying to the kernel.
func copyAndSync(src, dst string) error {
	if err := os.Mkdir(dst, 0o700); err != nil {
		return err
	}
	err := fixture.EachFile(src, func(in *os.File) error {
		out, err := os.Create(filepath.Join(dst, filepath.Base(in.Name())))
		if err != nil {
			return err
		}
		_, err = io.Copy(out, in)
		return errors.Join(err, out.Sync(), out.Close())
	})
	return errors.Join(err, vfs.SyncDir(dst), vfs.SyncDir(filepath.Dir(dst)))
}

// writeAndSync makes one file durable by large direct writes and a single sync.
func writeAndSync(dir string, size int64) error {
	const block = 4 << 20
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	f, err := vfs.Open(filepath.Join(dir, "data"), os.O_WRONLY|os.O_CREATE|vfs.Direct, 0o600)
	if err != nil {
		return err
	}
	data := fileio.NewBuffer(block)[:block]
	_, _ = rand.Read(data) // cannot fail
	err = f.Allocate(0, size)
	for off := int64(0); off < size && err == nil; off += block {
		_, err = f.WriteAt(data, off)
	}
	return errors.Join(err, f.Datasync(), f.Close())
}

// withFadviseAlone calls work with fallocate and sync_file_range left out for the files under dir.
func withFadviseAlone(dir string, work func() error) error {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return err
	}
	fsys := &fadviseAloneFS{FS: vfs.OS}
	defer vfs.Mount(dir, fsys)()
	if err := work(); err != nil || fsys.used.Load() {
		return err
	}
	return errors.New("no file was opened without fallocate and sync_file_range")
}

type fadviseAloneFS struct {
	vfs.FS
	used atomic.Bool
}

func (f *fadviseAloneFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	handle, err := f.FS.OpenFile(path, flag, mode)
	if err != nil {
		return nil, err
	}
	f.used.Store(true)
	return fadviseAloneHandle{handle}, nil
}

type fadviseAloneHandle struct{ vfs.Handle }

func (fadviseAloneHandle) Fallocate(int64, int64) error       { return errors.ErrUnsupported }
func (fadviseAloneHandle) SyncRange(int64, int64, bool) error { return errors.ErrUnsupported }
