package wal

import (
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// powerSafe is Stats.PowerSafe.
func (l *Log) powerSafe(state *format.Control) bool {
	return l.whyUnsafe == "" && !state.Volatile && !forced(state)
}

// forced reports whether commits end on a medium that is only treated as pmem.
func forced(state *format.Control) bool {
	drains := fileio.Method(state.Method) == fileio.PmemDrain || state.Volatile
	return mapping.Medium(state.Medium) == mapping.Forced && drains
}

// warnUnlessPowerSafe is for a writer that has just opened its log.
func (l *Log) warnUnlessPowerSafe() {
	state := l.control.State()
	if l.powerSafe(state) {
		return
	}
	why := l.whyUnsafe
	if why == "" && !forced(state) {
		why = vfs.WhyUnsafe(state.Buffer.Path)
		if why != "" {
			why = "under the buffer " + why
		}
	}
	if why == "" || forced(state) {
		why = mapping.WhyForced()
	}
	l.options.Logger.Warn("wal: "+why+", so this log is not power-safe", "dir", l.name)
}
