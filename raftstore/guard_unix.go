//go:build linux || darwin || freebsd

package raftstore

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/pmemkit/pmem/wal"
)

// guard keeps a second store out of dir while a failed log, and so the writer's lock, is closed.
// Where a directory cannot be locked, the writer's lock is the only one.
func guard(dir string) (release func(), err error) {
	d, err := os.Open(dir)
	if err != nil {
		return func() {}, nil //nolint:nilerr // pmemtest's directories are not the system's
	}
	if err := syscall.Flock(int(d.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("raftstore: %w, which is waiting to reopen %s", wal.ErrLocked, dir), d.Close())
	}
	return sync.OnceFunc(func() {
		_ = syscall.Flock(int(d.Fd()), syscall.LOCK_UN) // a child that is starting shares the descriptor
		_ = d.Close()
	}), nil
}
