package recovery

import (
	"errors"
	"os"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// checkShutdowns returns damage if the segments' device or the buffer's has failed to flush at a
// power loss since the log was opened. What it lost would otherwise pass for a torn tail.
func (l Files) checkShutdowns(state *format.Control) error {
	if err := l.Source.CheckShutdowns(); err != nil || !state.Shutdowns.Known() {
		return err
	}
	file, err := l.Dir.Open(l.Dir.Join(format.ControlName), os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(store.CheckShutdowns(file, 0, state.Shutdowns), file.Close())
}
