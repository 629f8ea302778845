package writer

import (
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// idlePeriod is how long a log goes without an append before it gives back the space that it is not using.
	idlePeriod = 15 * time.Second
	// keptWhenEmpty is the size of the segments that an empty log keeps beyond Preallocate, to spare it making them
	// again.
	keptWhenEmpty = 512 << 10
)

// idleWatch is the timer that a truncation leaves behind. Writer.changeMu guards it.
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
func (w *Writer) watchIdle() {
	if w.idle.timer == nil {
		counts, _ := w.Counts()
		w.idle = idleWatch{time.AfterFunc(idlePeriod, w.shrinkIfIdle), counts.Appends}
	}
}

func (w *Writer) shrinkIfIdle() {
	idle := false
	// A failure ends the Log, so the next call hears of it.
	err := w.change(func() error {
		counts, _ := w.Counts()
		w.idle.timer, idle = nil, counts.Appends == w.idle.appends
		if !idle {
			w.watchIdle()
			return nil
		}
		return w.exclusive(func() error {
			if !w.holdsOnlySpace() {
				return nil
			}
			return w.fail(w.tail.dropSegments())
		})
	})
	err = w.swept(err)
	switch {
	case idle:
		w.segments.Rest()
	case err == nil:
		w.segments.TrimUnused()
	}
}

// holdsOnlySpace reports whether the log is empty, and its segments are worth giving up. Nothing may be queued.
func (w *Writer) holdsOnlySpace() bool {
	first, next := w.Catalog.View().Bounds()
	state := w.Control.State()
	return first == next && !state.Empty() && state.Backup == format.NoBackup &&
		w.segments.DiskBytes() > w.config.Preallocate+keptWhenEmpty
}
