package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
)

func withReadOnly(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	opts.ReadOnly = true
	return withLog(dir, opts, use)
}

func withLog(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	log, err := wal.Open(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

// withWriter opens an existing log for writing, and so recovers it.
func withWriter(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	opts.MustExist = true
	log, err := openWriter(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

// damaged is the error for a log in which a read-only Open has found damage.
func damaged(dir string) error {
	return fmt.Errorf("%s: %w; `pmemwal verify %[1]s` shows the extent", dir, errDamaged)
}

// status is what a log's control and lock files say, and a wal.Log does not.
type status struct {
	WriterLive bool   `json:"writer_live"`
	WriterPID  uint32 `json:"writer_pid,omitempty"` // of a live or a crashed writer
	gapped     bool
}

func (s status) mayHaveGaps() bool { return s.gapped }

func readStatus(path string) (s status, err error) {
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return s, err
	}
	dir, err := vfs.OpenDir(path)
	if err != nil {
		return s, err
	}
	defer dir.Close() //nolint:errcheck // only read
	file, err := control.Open(dir, false)
	if err != nil {
		return s, err
	}
	defer file.Close() //nolint:errcheck // only read
	announced, err := file.Announced()
	state, lock := file.State(), control.ReadLock(dir)
	s = status{WriterLive: announced || lock.Held, gapped: state.Gapped}
	// Until a new writer has announced itself, the lock file names the one before.
	if lock.Original && lock.Log == state.Log && announced == lock.Held && !state.Clean {
		s.WriterPID = lock.Process
	}
	return s, err
}
