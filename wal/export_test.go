package wal

import (
	"time"

	"github.com/pmemkit/pmem/internal/invariant"
)

func init() { invariant.Enabled = true }

// QueuedMetaCalls returns how many SetMeta calls wait for the next update.
func (l *Log) QueuedMetaCalls() int { return l.writer.QueuedMetaCalls() }

// WithWallClock returns o for a log that takes the time from now.
func (o Options) WithWallClock(now func() time.Time) Options {
	o.wallClock = now
	return o
}
