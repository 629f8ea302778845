//go:build guest && inguest

package main

import (
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// unsyncedFS only pretends to sync.
type unsyncedFS struct{ vfs.FS }

func (u unsyncedFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h, err := u.FS.OpenFile(path, flag&^(vfs.Sync|vfs.Dsync), mode)
	if err != nil {
		return nil, err
	}
	return unsyncedHandle{h}, nil
}

func (unsyncedFS) SyncDir(string) error { return nil }

type unsyncedHandle struct{ vfs.Handle }

func (unsyncedHandle) Fsync() error     { return nil }
func (unsyncedHandle) Fdatasync() error { return nil }

// The calls that manage the page cache would start writeback too.
func (unsyncedHandle) SyncRange(int64, int64, bool) error    { return nil }
func (unsyncedHandle) Advise(int64, int64, vfs.Advice) error { return nil }
