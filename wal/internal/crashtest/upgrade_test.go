package crashtest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

// checkIdentity checks what the log says of itself, before anything writes it.
func (e logExpectation) checkIdentity(dir string) error {
	if e.Owner == "" && e.RolledBack == nil {
		return nil
	}
	l, err := openLog(dir, &wal.Options{ReadOnly: true, Logger: quiet})
	if err != nil {
		return err
	}
	defer l.Close()
	if owner := l.Stats().Owner; owner != e.Owner {
		return fmt.Errorf("the owner is %q", owner)
	}
	if got := l.Recovery().RolledBack; e.RolledBack != nil && got != *e.RolledBack {
		return fmt.Errorf("RolledBack is %t", got)
	}
	labelled := slices.ContainsFunc(l.Segments(), func(s wal.Segment) bool {
		data, _ := readFile(s.Path)
		return bytes.Contains(data, []byte(e.Owner))
	})
	if e.Labelled && !labelled {
		return errors.New("no segment names the owner")
	}
	return nil
}

func playUpgrade(r *run) { upgrade(newLogRun(r)) }

func playBufferedUpgrade(r *run) {
	h := newBufferedRun(r)
	h.steady = true
	upgrade(h)
}

// upgrade gives a raft store the files of an older version, and has a writer or AcceptRollback take it from there.
func upgrade(h *logRun) {
	if isPacked(h.root) { // which no older version was
		h.wander(30)
		return
	}
	defer h.abandon()
	h.open()
	h.appendMany()
	if h.oneIn(3) {
		h.skip()
	}
	c := h.appendUnwatched(h.model().Log, h.bytes(40))
	h.must(h.log.SetMeta("raft/migration", []byte{}))
	c.Meta = map[string]digest{"raft/migration": digestOf(nil)}
	h.expect = h.expecting(settled(h.appendUnwatched(c, h.bytes(40))))
	h.stop()

	backup := h.downgrade()
	h.expect.Owner, h.expect.RolledBack, h.expect.Lockless = "pmemkit/raftstore", &backup, backup
	if h.bound == "" && !backup && h.oneIn(2) {
		h.machine.SetFree(h.volume, 0)
		h.full = true
	}
	if backup && h.oneIn(2) {
		h.retry(h.acceptRollback, h.acceptRollback)
	}
	h.retry(h.open, h.open)
}

// downgrade makes some closed logs backups, and says whether it has.
func (h *logRun) downgrade() (backup bool) {
	path := filepath.Join(h.dir(), format.ControlName)
	slots, err := readFile(path)
	h.must(err)
	state, err := format.ParseControl(slots)
	h.must(err)
	backup = state.Clean && !h.oneIn(3)
	if backup {
		state.MakeBackup(format.Mirror, state.Epoch)
		h.must(vfs.Remove(filepath.Join(h.dir(), format.LockName)))
		h.must(vfs.SyncDir(h.dir()))
	} else if state.Clean {
		h.writeBackEnds() // in version 1, only the published end tells a closed log from a backup
	}
	h.note("it gets an older version; a backup: %t", backup)
	h.overwrite(path, testlog.Downgrade(state, state.Gapped || h.oneIn(2)))
	return backup
}

func (h *logRun) overwrite(path string, data []byte) {
	file, err := vfs.Open(path, os.O_RDWR, 0)
	h.must(err)
	_, err = file.WriteAt(data, 0)
	h.must(errors.Join(err, file.Sync(), file.Close()))
}

func (h *logRun) acceptRollback() {
	h.note("AcceptRollback")
	var err error
	moments := h.do(func() { err = wal.AcceptRollback(h.dir(), nil) })
	h.must(err)
	during, after := h.expect, h.expect
	during.RolledBack, after.RolledBack = nil, new(bool)
	h.conclude("AcceptRollback", moments, during, after)
}
