package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/backup"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// backupExpectation is the promise of Backup: whole or absent, and whole once it has returned.
type backupExpectation struct {
	Volume, Dir string // the copy is in Dir/copy
	Want        contents
	Done        bool
	Fills       bool // that is an empty directory to begin with
}

func (e backupExpectation) check(c crash) error {
	m := crashsim.BootLasting(c.Root, c.State, c.Seed)
	defer m.Unmount()
	m.SetFree(e.Volume, -1)
	parent := m.Path(e.Volume, e.Dir)
	names, _ := vfs.ReadDir(parent) // it may not exist
	found := false
	for _, name := range names {
		got, err := load(filepath.Join(parent, name), wal.Options{MustExist: true, Logger: quiet})
		if strings.HasSuffix(name, ".partial") && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, wal.ErrCorrupt)) {
			continue
		}
		if e.Fills && !e.Done && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = settled(e.Want).admits(got)
		}
		if err != nil {
			return fmt.Errorf("the backup in %s: %w", name, err)
		}
		found = found || name == "copy"
	}
	if e.Done && !found {
		return errors.New("the backup is gone")
	}
	return nil
}

// backup copies the log to the disk, by its writer or by a reader.
func (h *logRun) backup() {
	// A failure that the Log met while committing its queue would not be Backup's to report.
	c := h.model().Log
	if h.injected.Load() || h.full || h.log.WaitDurable(context.Background(), c.next()-1) != nil {
		return
	}
	source := h.log
	if h.oneIn(2) {
		var err error
		source, err = wal.Open(h.dir(), &wal.Options{ReadOnly: true, Logger: quiet})
		h.must(err)
	}
	options := wal.BackupOptions{Workers: 1 + h.IntN(3), Direct: h.oneIn(3), BlockSize: 16 << 10 << h.IntN(3)}
	expected := backupExpectation{Volume: crashsim.Disk, Dir: fmt.Sprint("backups-", len(h.trace)), Want: c}
	h.note("Backup with %+v; by the writer: %t", options, source == h.log)
	// The parent is as a user's mkdir leaves it, with no sync.
	parent := h.machine.Path(expected.Volume, expected.Dir)
	h.must(h.machine.Mkdir(parent, 0o700))
	if expected.Fills = h.oneIn(3); expected.Fills {
		h.must(h.machine.Mkdir(filepath.Join(parent, "copy"), 0o700))
	}
	var err error
	moments := h.watchBackup(parent, func() { err = source.Backup(context.Background(), filepath.Join(parent, "copy"), &options) })
	if source != h.log {
		h.must(source.Close())
	}
	h.excuse(err)
	h.injected.Store(false)
	names, _ := vfs.ReadDir(parent)
	if expected.Fills {
		names, _ = vfs.ReadDir(filepath.Join(parent, "copy"))
	}
	h.require(err == nil || len(names) == 0, "a failed backup left %q", names)
	h.examine("Backup", h.label(), moments, func(at moment) expectation {
		e := expected
		e.Done = at.call == "" && err == nil
		return e
	})
	h.expect = h.expecting(settled(c))
	if err == nil { // so that later states stay small
		_ = vfs.Remove(filepath.Join(parent, "copy", format.PartialName)) // if a fault has left it
		h.must(backup.Discard(filepath.Join(parent, "copy")))
	}
}

// watchBackup is watch in which only a call on the copy can fail, anywhere up to the last.
func (h *logRun) watchBackup(parent string, operation func()) []moment {
	fuse, failLast := -1, h.oneIn(6)
	if !failLast && h.oneIn(3) {
		fuse = 1 + h.IntN(30)
	}
	renamed := false
	return h.watch(false, func() {
		h.machine.Intercept(func(c crashsim.Call) crashsim.Outcome {
			outcome := h.intercept(c)
			if !strings.HasPrefix(c.Path, parent) || c.Op.ReadOnly() || h.injected.Load() {
				return outcome
			}
			if fuse--; fuse == 0 || failLast && renamed && c.Op == crashsim.OpSyncDir {
				h.injected.Store(true)
				return crashsim.FailIO
			}
			renamed = renamed || c.Op == crashsim.OpRename && filepath.Base(c.Path) == "copy"
			return outcome
		})
		operation()
	})
}
