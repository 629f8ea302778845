package wal

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/log/commit"
	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/recovery"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Open creates the log in dir, with any missing directories, or recovers the one that is there.
// A new log's first index is 1. Other files in dir are left alone.
//
// A log has one writer at a time: a second gets ErrLocked at once.
func Open(dir string, opts *Options) (*Log, error) {
	l, err := locate(dir, opts)
	switch {
	case err != nil:
	case l.options.ReadOnly:
		err = l.observe()
	default:
		err = l.start()
	}
	if err != nil {
		return nil, l.wrap("open", errors.Join(err, l.release()))
	}
	return l, nil
}

// locate checks the arguments, and returns a Log with nothing open.
func locate(dir string, opts *Options) (l *Log, err error) {
	l = &Log{name: dir}
	if l.options, err = opts.withDefaults(); err != nil {
		return l, err
	}
	if l.dir, err = resolve(dir); err != nil {
		return l, err
	}
	if err := l.resolveBuffer(); err != nil {
		return l, err
	}
	exists, err := holdsLog(l.dir)
	if err == nil && !exists && (l.options.MustExist || l.options.ReadOnly) {
		err = fmt.Errorf("there is no log here: %w", fs.ErrNotExist)
	}
	if err == nil && exists && !l.options.ReadOnly {
		err = refuseNewer(l.dir)
	}
	return l, err
}

// refuseNewer comes before the writer's lock, since taking that can create or write its file.
// Other faults are left for the reading of the control file under the lock.
func refuseNewer(dir string) error {
	file, err := control.Open(dir, false)
	if err == nil {
		return file.Close()
	}
	if errors.Is(err, ErrVersion) {
		return err
	}
	return nil
}

func (l *Log) observe() (err error) {
	if l.control, err = control.Open(l.dir, false); err != nil {
		return err
	}
	if err := l.requirePmemToRead(); err != nil {
		return err
	}
	defer l.borrowTail()()
	if l.observer, err = recovery.Observe(l.dir, l.options.BufferPath, l.control); err != nil {
		return err
	}
	end, discarded := l.observer.Durable()
	l.catalog, l.volatile = l.observer.Catalog, vfs.Volatile(l.dir)
	l.recovery = Recovery{Clean: l.control.State().Clean, Next: end.Index, DiscardedBytes: discarded}
	return nil
}

func (l *Log) requirePmemToRead() error {
	if !l.options.RequirePmem {
		return nil
	}
	path := cmp.Or(l.options.BufferPath, l.control.State().Buffer.Path, filepath.Join(l.dir, format.ControlName))
	region, err := pmem.Map(path, &pmem.Options{ReadOnly: true, RequirePmem: true})
	if err != nil {
		return err
	}
	return region.Close()
}

func (l *Log) start() (err error) {
	if err := vfs.MkdirAll(l.dir, l.options.dirMode()); err != nil {
		return err
	}
	if l.lock, err = control.Acquire(l.dir, l.options.Mode); err != nil {
		return err
	}
	config := segment.Config{File: l.options.file(), Mode: l.options.Mode, Size: l.options.SegmentSize}
	method, medium, err := l.segmentMethod()
	if err != nil {
		return err
	}
	config.File.Method = method
	if err := l.openControl(); err != nil {
		return err
	}
	if err := l.recover(method, medium); err != nil {
		return err
	}
	if err := l.bindBuffer(); err != nil {
		return err
	}
	l.volatile, config.Buffer = vfs.Volatile(l.dir), l.buffer
	l.writer = segment.NewWriter(l.catalog, l.control, l.lock, config)
	l.queue = commit.New(l.writer, l.catalog, commit.Limits{
		RecordSize: l.options.MaxRecordSize, LiveBytes: l.options.MaxSize, Delay: l.options.CommitDelay,
	})
	l.report()
	return nil
}

// openControl opens the control file for writing, and first creates it if the log is new.
func (l *Log) openControl() error {
	exists, err := holdsLog(l.dir)
	if err != nil {
		return err
	}
	if l.recovery.Created = !exists; !exists {
		if err := syncAncestors(l.dir); err != nil {
			return err
		}
		var id format.LogID
		_, _ = rand.Read(id[:]) // cannot fail
		if err := control.Create(l.dir, format.NewControl(id), l.options.Mode); err != nil {
			return err
		}
	}
	return l.takeControl()
}

func (l *Log) takeControl() (err error) {
	if l.control, err = control.Open(l.dir, true); err != nil {
		return err
	}
	// This keeps a second writer out even if the first one's lock file was deleted.
	live, err := l.control.Announced()
	if live {
		err = fmt.Errorf("%w, which holds %s", ErrLocked, filepath.Join(l.dir, format.ControlName))
	}
	return err
}

// recover ends the log at its last whole call, and begins a new epoch there.
func (l *Log) recover(method fileio.Method, medium mapping.Medium) (err error) {
	defer l.borrowTail()()
	old := l.control.State()
	buffer, err := ring.Attach(l.dir, l.options.BufferPath, old, true)
	if buffer != nil {
		defer func() { err = errors.Join(err, buffer.Close()) }()
	} else if err == nil {
		err = l.claimBuffer() // early, so that a refusal leaves the log as it is
	}
	if err != nil {
		return err
	}
	plan, err := recovery.Scan(l.dir, old, buffer)
	if err != nil {
		return err
	}
	next := *old
	next.Epoch++
	next.Checkpoint, next.LastSegment = plan.End, min(old.LastSegment, plan.End.Segment)
	next.Clean, next.Method, next.Medium = false, uint8(method), uint8(medium)
	next.Buffer, next.Volatile = format.Binding{}, false
	l.catalog = segment.NewCatalog(l.dir, &next, plan.End)
	l.catalog.SetBuffer(buffer)
	defer l.catalog.SetBuffer(nil)
	if err := l.catalog.CheckTail(); err != nil {
		return err
	}
	// The new checkpoint vouches for all that precedes it, so all of that is made durable first:
	// the last writer may have been killed before any of its syncs.
	if err := l.control.Settle(); err != nil {
		return err
	}
	if err := plan.Secure(l.dir, old); err != nil {
		return err
	}
	if err := vfs.SyncDir(l.dir); err != nil {
		return err
	}
	if err := l.control.Announce(l.lock, &format.Hint{Durable: plan.End, Epoch: old.Epoch}); err != nil {
		return err
	}
	if err := l.control.Update(func(state *format.Control) { *state = next }); err != nil {
		return err
	}
	plan.Sweep(l.catalog, old)
	l.recovery.Clean, l.recovery.Next, l.recovery.DiscardedBytes = old.Clean, plan.End.Index, plan.Discarded
	if buffer != nil {
		return buffer.Release()
	}
	return nil
}

// borrowTail returns a function that drops from the page cache what recovery reads meanwhile.
func (l *Log) borrowTail() (repay func()) {
	if l.options.KeepCache {
		return func() {}
	}
	return segment.BorrowTail(l.dir, l.control.State())
}

func (l *Log) report() {
	if r := l.recovery; !r.Clean {
		l.options.Logger.Info("wal: recovered a log that was not closed", "dir", l.name, "next", r.Next, "discarded_bytes", r.DiscardedBytes)
	}
	if forced(l.control.State()) {
		l.options.Logger.Warn("wal: PMEM_IS_PMEM_FORCE=1 treats ordinary storage as pmem, so this log is not power-safe", "dir", l.name)
	}
}

// forced reports whether commits end in cache flushes that reach no durable medium.
func forced(state *format.Control) bool {
	return pmem.Medium(state.Medium) == pmem.MediumForced && (fileio.Method(state.Method) == fileio.PmemDrain || state.Volatile)
}
