//go:build linux

// Package driver runs rounds of durable appends against a store.
package driver

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Store is a contender in the append suites.
type Store interface {
	// Append appends record count times, each durable before the next begins.
	Append(record []byte, count int) error
	Close() error
}

// Trimmer can drop what it holds while appends go on. The others wrap around or only grow.
type Trimmer interface{ Trim() error }

// Setup says how to open an Store.
type Setup struct {
	Dir                  string
	Pmem, Growing, Quick bool
}

// TrimBytes is how much is appended between trims: a little under one of our
// segments, so that no trim frees two.
func (s Setup) TrimBytes() int {
	if s.Quick {
		return 1 << 20
	}
	return 60 << 20
}

// WorkingSet is the size of the files that wrap around. Our trimmed log cycles
// through as much: a segment in use, one prepared, and one to be recycled.
func (s Setup) WorkingSet() int {
	if s.Quick {
		return 4 << 20
	}
	return 3 * 64 << 20
}

// Quiesce waits for what the contender has left running, and then for what it has left to the file system.
func Quiesce(setup Setup) error {
	if setup.Quick {
		return nil
	}
	harness.Settle()
	dir, err := os.Open(setup.Dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
