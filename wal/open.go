package wal

import (
	"cmp"
	"errors"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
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
	mustExist := opts != nil && (opts.MustExist || opts.ReadOnly)
	s, err := locate(dir, opts, !mustExist)
	if err != nil {
		return nil, s.wrap("open", err)
	}
	l := &Log{site: s, whyUnsafe: vfs.WhyUnsafe(s.files.Dir.Path())}
	l.reader.Cache, l.reader.KeepCache = reader.NewCache(s.options.CacheSize), s.options.KeepCache
	err = s.checkLog(mustExist)
	switch {
	case err != nil:
	case s.options.ReadOnly:
		err = l.openFollower()
	default:
		err = l.openWriter()
	}
	if err != nil {
		return nil, s.wrap("open", errors.Join(err, s.files.Close()))
	}
	l.report()
	return l, nil
}

func (l *Log) openFollower() (err error) {
	if l.follower, err = reader.Follow(l.files); err != nil {
		return err
	}
	l.control, l.reader.Catalog, l.reader.Tracker = l.follower.Control, l.follower.Catalog, l.follower
	found := l.follower.Found()
	l.recovery = Recovery{
		Clean: found.State.Clean, RolledBack: found.State.RolledBack, Next: found.Reach.Index,
		DiscardedBytes: found.Discarded, Damaged: found.Damage != nil,
	}
	if err := l.codec.Admit(found.State, found.Reach.Index, false); err != nil {
		return errors.Join(err, l.follower.Close())
	}
	if !l.options.RequirePmem {
		return nil
	}
	path := cmp.Or(l.options.BufferPath, found.State.Buffer.Path, l.files.Dir.Join(ControlFile))
	region, err := pmem.Map(path, &pmem.Options{ReadOnly: true, RequirePmem: true})
	if err != nil {
		return errors.Join(err, l.follower.Close())
	}
	_ = region.Close() // only read
	return nil
}

func (l *Log) openWriter() error {
	w, found, err := writer.Open(l.files, l.reader.Cache, l.options.forWriter())
	if err != nil {
		return err
	}
	l.reader.Inline = w.Inline()
	l.writer, l.control, l.reader.Catalog = w, w.Control, w.Catalog
	l.reader.Tracker = reader.Local{Latch: w.Latch, Changed: &w.Catalog.Changed}
	l.recovery = Recovery{
		Created: found.Created, Clean: found.Before.Clean, RolledBack: found.Before.RolledBack,
		Next: found.Plan.End.Index, DiscardedBytes: found.Plan.Discarded,
	}
	return nil
}

// report tells the Logger what a writer has found. If that panics, it closes the Log.
func (l *Log) report() {
	if l.options.ReadOnly {
		return
	}
	reported := false
	defer func() {
		if !reported {
			_ = l.Close()
		}
	}()
	if r := l.recovery; !r.Clean {
		l.options.Logger.Info("wal: recovered a log that was not closed",
			"dir", l.name, "next", r.Next, "discarded_bytes", r.DiscardedBytes)
	}
	if state := l.control.State(); !l.powerSafe(state) {
		l.options.Logger.Warn("wal: "+l.whyNotPowerSafe(state)+", so this log is not power-safe", "dir", l.name)
	}
	reported = true
}

// powerSafe is Stats.PowerSafe.
func (l *Log) powerSafe(state *format.Control) bool {
	return l.whyUnsafe == "" && !state.Volatile && !forced(state)
}

// forced reports whether commits end on a medium that is only treated as pmem.
func forced(state *format.Control) bool {
	drains := fileio.Method(state.Method) == fileio.PmemDrain || state.Volatile
	return mapping.Medium(state.Medium) == mapping.Forced && drains
}

func (l *Log) whyNotPowerSafe(state *format.Control) string {
	if forced(state) {
		return mapping.WhyForced()
	}
	if why := vfs.WhyUnsafe(state.Buffer.Path); l.whyUnsafe == "" && why != "" {
		return "under the buffer " + why
	}
	return cmp.Or(l.whyUnsafe, mapping.WhyForced())
}

// Reopen is Open for the very files that l has open, and leaves l open. It returns ErrReplaced, and touches
// nothing, if the path now leads to another log or to a restored copy of this one.
//
// It lets a program that cannot restart go on after ErrFailed. As a log has one writer, that takes two steps:
// Reopen the failed Log read-only and close it, and then Reopen the read-only one for writing.
func (l *Log) Reopen(opts *Options) (*Log, error) {
	o := *cmp.Or(opts, new(Options))
	o.MustExist = true
	if err := l.checkSame(); err != nil {
		return nil, l.wrap("reopen", err)
	}
	again, err := Open(l.files.Dir.Path(), &o)
	if err != nil {
		return nil, err
	}
	if err := l.checkSame(); err != nil {
		return nil, errors.Join(l.wrap("reopen", err), again.Close())
	}
	return again, nil
}

func (l *Log) checkSame() error {
	if err := l.writable(); errors.Is(err, ErrClosed) || errors.Is(err, ErrReplaced) {
		return err
	}
	return l.control.CheckSame()
}
