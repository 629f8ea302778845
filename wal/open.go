package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pool"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/writer"
)

// Open creates the log in dir, with any missing directories, or recovers the one that is there.
// A new log's first index is 1. Other files in dir are left alone.
//
// A log whose latest records or files are damaged is ErrCorrupt, as is one that was open when its
// persistent memory failed to flush at a power loss. With ReadOnly it opens even so, if its
// control file is sound, and serves every intact record.
//
// A log has one writer at a time: a second gets ErrLocked at once.
func Open(dir string, opts *Options) (*Log, error) {
	l, err := locate(dir, opts)
	opened := false
	defer func() {
		if !opened { // also if the Logger panics
			_ = l.abandon()
		}
	}()
	switch {
	case err != nil:
	case l.options.ReadOnly:
		err = l.follow()
	default:
		err = l.start()
	}
	if opened = err == nil; !opened {
		return nil, l.wrap("open", err)
	}
	return l, nil
}

// abandon releases a Log that Open does not return.
func (l *Log) abandon() (err error) {
	if l.queue != nil {
		err = l.queue.Close(l.closeTail)
	}
	return errors.Join(err, l.release())
}

// locate checks the arguments, and returns a Log with nothing open.
func locate(dir string, opts *Options) (l *Log, err error) {
	l = &Log{name: dir, keepsMode: opts == nil || opts.Mode == 0}
	if l.options, err = opts.withDefaults(); err != nil {
		return l, err
	}
	if l.path, err = resolve(dir); err != nil {
		return l, err
	}
	if err := l.resolveBuffer(); err != nil {
		return l, err
	}
	l.source, l.cache = l.newSource(), reader.New(l.options.CacheSize)
	exists := false
	if l.dir, err = l.openDir(l.path); err == nil {
		exists, err = holdsLog(l.dir)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil && !exists && (l.options.MustExist || l.options.ReadOnly) {
		err = fmt.Errorf("there is no log here: %w", fs.ErrNotExist)
	}
	if err == nil && exists && !l.options.ReadOnly {
		err = l.peek(func(*format.Control) error { return nil })
	}
	return l, err
}

// peek refuses a log that is newer, or that admit refuses. It comes before the writer's lock, since taking that can
// create or write its file. Other faults are left for the reading of the control file under the lock.
func (l *Log) peek(admit func(*format.Control) error) error {
	file, err := store.Open(l.dir, false)
	if err == nil {
		return errors.Join(admit(file.State()), file.Close())
	}
	if errors.Is(err, ErrVersion) {
		return err
	}
	return nil
}

func (l *Log) follow() (err error) {
	if l.control, err = store.Open(l.dir, false); err != nil {
		return err
	}
	if err := l.requirePmemToRead(); err != nil {
		return err
	}
	if l.follower, err = l.files().Follow(); err != nil {
		return err
	}
	end, discarded := l.follower.Durable()
	l.catalog, l.whyUnsafe = l.follower.Catalog, vfs.WhyUnsafe(l.path)
	damage, _ := l.follower.Damage()
	l.recovery = Recovery{Clean: l.control.State().Clean, Next: end.Index, DiscardedBytes: discarded, Damaged: damage != nil}
	l.recovery.RolledBack = l.control.State().RolledBack
	return nil
}

func (l *Log) requirePmemToRead() error {
	if !l.options.RequirePmem {
		return nil
	}
	path := cmp.Or(l.options.BufferPath, l.control.State().Buffer.Path, l.dir.Join(format.ControlName))
	region, err := pmem.Map(path, &pmem.Options{ReadOnly: true, RequirePmem: true})
	if err != nil {
		return err
	}
	return region.Close()
}

func (l *Log) start() (err error) {
	if l.dir == nil {
		if err := vfs.MkdirAll(l.path, l.options.dirMode()); err != nil {
			return err
		}
		if l.dir, err = l.openDir(l.path); err != nil {
			return err
		}
	}
	if err := l.peek(l.admitWriter); err != nil {
		return err
	}
	if l.lock, err = store.Acquire(l.dir, l.options.Mode); err != nil {
		return err
	}
	config := pool.Config{File: l.options.file(l.dir), Mode: l.options.Mode, Size: l.options.SegmentSize, Preallocate: l.options.Preallocate}
	method, kind, err := l.segmentMethod()
	if err != nil {
		return err
	}
	config.File.Method, config.File.Tune = method, config.File.Method == fileio.Auto
	if err := l.openControl(); err != nil {
		return err
	}
	if err := l.admitWriter(l.control.State()); err != nil {
		return err
	}
	device := l.control.Device()
	config.OnPmem = store.OnPmem(kind, device)
	if err := l.recover(method, kind, store.Shutdowns(device)); err != nil {
		return err
	}
	commits, flusher, err := l.openSink(method)
	if err != nil {
		return err
	}
	l.whyUnsafe = vfs.WhyUnsafe(l.path)
	l.manager = pool.New(l.catalog, l.control, flusher, config)
	l.tail = pool.NewTail(l.manager, commits, l.lock)
	env := writer.Env{Encoder: &l.tail.Encoder, Sink: commits, Catalog: l.catalog, Cache: l.cache, Publish: l.tail.Publisher.Publish, Check: l.tail.Check, MakeRoom: l.tail.MakeRoom}
	if l.options.DropOldest {
		env.DropOldest = l.dropOldest
	}
	l.queue = writer.New(env, writer.Limits{RecordSize: l.options.MaxRecordSize, LiveBytes: l.options.MaxSize, Delay: l.options.CommitDelay})
	l.catalog.Owned = func() error { return l.final(l.control.CheckOwn()) }
	if err := l.preallocate(); err != nil {
		return err
	}
	l.syncsAtOpen = l.dir.Syncs()
	l.report() // before any timer, as the Logger may panic
	if l.holdsOnlySpace() {
		l.changeMu.Lock()
		defer l.changeMu.Unlock()
		l.watchIdle()
	}
	return nil
}

// openControl opens the control file for writing, and first creates it if the log is new.
func (l *Log) openControl() error {
	exists, err := holdsLog(l.dir)
	if err != nil {
		return err
	}
	if l.recovery.Created = !exists; !exists {
		if err := syncAncestors(l.path); err != nil {
			return err
		}
		var id format.LogID
		l.dir.FillRandom(id[:])
		if err := store.Create(l.dir, format.NewControl(id, format.OwnedBy(l.options.Owner)), l.options.Mode); err != nil {
			return err
		}
	}
	return l.takeControl()
}

func (l *Log) takeControl() (err error) {
	if l.control, err = store.Open(l.dir, true); err != nil {
		return err
	}
	// This keeps a second writer out even if the first one's lock file was deleted.
	live, err := l.control.Announced()
	if live {
		err = fmt.Errorf("%w, which holds %s", ErrLocked, l.dir.Join(format.ControlName))
	}
	return err
}

func (l *Log) recover(method fileio.Method, kind mapping.Medium, shutdowns format.Shutdowns) (err error) {
	old := l.control.State()
	if err := l.attachBuffer(); err != nil {
		return err
	}
	var plan recovery.Plan
	l.catalog, plan, err = l.files().Recover(l.lock, func(state *format.Control) {
		state.Method, state.Medium, state.Shutdowns = uint8(method), uint8(kind), shutdowns
		state.Owner = format.OwnedBy(l.options.Owner)
		if state.Backup != format.History { // which stays one while only its front is trimmed
			state.Backup = format.NoBackup
		}
	})
	l.recovery.RolledBack = old.RolledBack
	l.recovery.Clean, l.recovery.Next, l.recovery.DiscardedBytes = old.Clean, plan.End.Index, plan.Discarded
	return err
}

func (l *Log) report() {
	if r := l.recovery; !r.Clean {
		l.options.Logger.Info("wal: recovered a log that was not closed", "dir", l.name, "next", r.Next, "discarded_bytes", r.DiscardedBytes)
	}
	l.warnUnlessPowerSafe()
}
