//go:build !linux

package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
)

// osHandle relies on package os, whose Sync reaches the medium on every system
// (F_FULLFSYNC on macOS, where O_SYNC and fsync stop at the drive's cache).
type osHandle struct {
	file       *os.File
	syncWrites bool

	lockMu sync.Mutex
	held   lockKind
}

type lockKind int

const (
	noLock lockKind = iota
	sharedLock
	exclusiveLock
)

func (o osFS) openHandle(path string, flag int, mode fs.FileMode) (*osHandle, error) {
	if flag&Direct != 0 {
		return nil, fmt.Errorf("direct I/O needs Linux: %w", errors.ErrUnsupported)
	}
	const syncFlags = Dsync | Sync | os.O_SYNC
	file, err := o.openFile(path, flag&^syncFlags, mode)
	if err != nil {
		return nil, err
	}
	return &osHandle{file: file, syncWrites: flag&syncFlags != 0}, nil
}

func newHandle(file *os.File) *osHandle { return &osHandle{file: file} }

func (h *osHandle) Pread(p []byte, off int64) (int, error) { return h.file.ReadAt(p, off) }

func (h *osHandle) Pwrite(p []byte, off int64) (int, error) { return h.Pwritev([][]byte{p}, off) }

func (h *osHandle) Pwritev(bufs [][]byte, off int64) (int, error) {
	done := 0
	for _, buf := range bufs {
		n, err := h.file.WriteAt(buf, off+int64(done))
		done += n
		if err != nil {
			return done, err
		}
	}
	if h.syncWrites {
		return done, h.file.Sync()
	}
	return done, nil
}

func (h *osHandle) Fsync() error                       { return h.file.Sync() }
func (h *osHandle) Fdatasync() error                   { return h.file.Sync() }
func (h *osHandle) Fallocate(_, _ int64) error         { return errors.ErrUnsupported }
func (h *osHandle) Advise(_, _ int64, _ Advice) error  { return nil }
func (h *osHandle) SyncRange(_, _ int64, _ bool) error { return nil }
func (h *osHandle) DirectAlign() (int, error)          { return 0, nil }

func (h *osHandle) Uncached(_, _ int64) ([]Span, error) { return nil, errors.ErrUnsupported }

func (h *osHandle) TryLock(exclusive bool) (bool, error) {
	h.lockMu.Lock()
	defer h.lockMu.Unlock()
	want, had := sharedLock, h.held
	if exclusive {
		want = exclusiveLock
	}
	if want == had {
		return true, nil
	}
	// These systems cannot convert a lock in one step.
	if err := h.release(); err != nil {
		return false, err
	}
	ok, err := h.acquire(want)
	if !ok && err == nil && had != noLock {
		var kept bool
		if kept, err = h.acquire(had); !kept && err == nil {
			err = errors.New("lost a shared lock while trying to make it exclusive")
		}
	}
	return ok, err
}

func (h *osHandle) Unlock() error {
	h.lockMu.Lock()
	defer h.lockMu.Unlock()
	return h.release()
}

func (h *osHandle) Locked() (bool, error) {
	h.lockMu.Lock()
	defer h.lockMu.Unlock()
	if h.held != noLock {
		return false, nil
	}
	if ok, err := h.acquire(sharedLock); !ok {
		return err == nil, err
	}
	return false, h.release()
}

func (h *osHandle) acquire(kind lockKind) (bool, error) {
	ok, err := lockFile(h.file, kind == exclusiveLock)
	if ok {
		h.held = kind
	}
	return ok, err
}

func (h *osHandle) release() error {
	if h.held == noLock {
		return nil
	}
	err := unlockFile(h.file)
	if err == nil {
		h.held = noLock
	}
	return err
}

func leadsTo([]byte, Identity) bool { return false }

func quickLinks(Handle) (links uint64, ok bool) { return 0, false }
