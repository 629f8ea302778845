// Package spyfs lets a test watch the system calls in a directory, and fail them.
package spyfs

import (
	"slices"
	"sync"
	"testing"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Call is one system call.
type Call struct {
	// Op is open, mkdir, remove, rename, readdir, stat or syncdir for a path. For an open file it is
	// read, write, fsync, fdatasync, fallocate, truncate, stat, drop (from the page cache), advise,
	// mincore, syncrange, directalign, trylock, unlock, locked, mmap, msync or close.
	Op     string
	Path   string // for a rename, the new one
	Flag   int    // what the file was opened with
	Off, N int64
}

// Intercept runs hook before each call under dir, until stop is called or the test ends. If hook
// returns an error, the call fails with that. Files that are open by then keep the hook.
func Intercept(t testing.TB, dir string, hook func(Call) error) (stop func()) {
	stop = vfs.Mount(dir, hookedFS{hook, vfs.OS})
	t.Cleanup(stop)
	return stop
}

// FS is a record of the calls under a directory.
type FS struct {
	mu     sync.Mutex
	calls  []Call
	before func(Call) error
}

// Mount records the calls under dir until the test ends.
func Mount(t testing.TB, dir string) *FS {
	s := new(FS)
	Intercept(t, dir, s.record)
	return s
}

// Before has hook run before each call. If it returns an error, the call fails with that.
func (s *FS) Before(hook func(Call) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = hook
}

// Fail makes every call of the given kinds fail with err.
func (s *FS) Fail(err error, ops ...string) {
	s.Before(func(c Call) error {
		if slices.Contains(ops, c.Op) {
			return err
		}
		return nil
	})
}

// Take returns and forgets the calls so far; only those of the given kinds, if any.
func (s *FS) Take(ops ...string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = nil
	return slices.DeleteFunc(calls, func(c Call) bool { return len(ops) > 0 && !slices.Contains(ops, c.Op) })
}

// TakeOps is Take, but returns only each call's kind.
func (s *FS) TakeOps(ops ...string) []string {
	var names []string
	for _, c := range s.Take(ops...) {
		names = append(names, c.Op)
	}
	return names
}

func (s *FS) record(c Call) error {
	s.mu.Lock()
	s.calls = append(s.calls, c)
	hook := s.before
	s.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(c)
}
