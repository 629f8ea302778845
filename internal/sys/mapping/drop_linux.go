package mapping

import (
	"os"

	"golang.org/x/sys/unix"
)

// DropPages unmaps the pages of a range until their next use, so that the page
// cache can let them go. Dirty pages stay dirty: it costs no data.
func (m *Mapping) DropPages(off, n int64) error {
	// A simulated mapping is Go memory, which this advice would zero.
	isNative := m.hooks == nil && m.view.Prefault != nil
	if !isNative || n == 0 {
		return nil
	}
	pages := m.data[off-off%int64(os.Getpagesize()) : off+n]
	return m.pathError("madvise", unix.Madvise(pages, unix.MADV_DONTNEED))
}
