package wal

import (
	"fmt"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// idlePeriod is how long a log goes without an append before it gives back the space that it is not using.
	idlePeriod = 15 * time.Second
	// keptWhenEmpty is the size of the segments that an empty log keeps beyond Preallocate, to spare it making them again.
	keptWhenEmpty = 512 << 10
)

// idleWatch is the timer that a truncation leaves behind. Log.changeMu guards it.
type idleWatch struct {
	timer   *time.Timer
	appends uint64 // when it was set
}

func (w *idleWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// watchIdle has the log shrink once appends have slowed or stopped. The caller holds changeMu.
func (l *Log) watchIdle() {
	if l.idle.timer == nil {
		counts, _ := l.queue.Counts()
		l.idle = idleWatch{time.AfterFunc(idlePeriod, l.shrinkIfIdle), counts.Appends}
	}
}

func (l *Log) shrinkIfIdle() {
	idle := false
	// A failure ends the Log, so the next call hears of it.
	err := l.truncate("", func() error {
		counts, _ := l.queue.Counts()
		if l.idle.timer, idle = nil, counts.Appends == l.idle.appends; !idle {
			l.watchIdle()
			return nil
		}
		return l.queue.Exclusive(func() error {
			if !l.holdsOnlySpace() {
				return nil
			}
			return l.final(l.tail.DropSegments())
		})
	})
	switch {
	case idle:
		l.manager.Rest()
	case err == nil:
		l.manager.TrimUnused()
	}
}

// holdsOnlySpace reports whether the log is empty, and its segments are worth giving up. Nothing may be queued.
func (l *Log) holdsOnlySpace() bool {
	first, next := l.catalog.View().Bounds()
	state := l.control.State()
	return first == next && !state.Empty() && state.Backup == format.NoBackup && l.manager.DiskBytes() > l.options.Preallocate+keptWhenEmpty
}

func (l *Log) preallocate() error {
	if l.options.Preallocate == 0 {
		return nil
	}
	err := l.manager.Preallocate()
	if vfs.IsFull(err) {
		return fmt.Errorf("%w: there is no room to preallocate %d bytes: %w; lower Preallocate or free some space", ErrFull, l.options.Preallocate, err)
	}
	return err
}
