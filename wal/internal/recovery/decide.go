package recovery

import (
	"cmp"

	"github.com/pmemkit/pmem/wal/internal/segment"
)

// finding is one reason why a log does not open. The gravest come first.
type finding int

const (
	// unreadable: a read failed, and not for a bad place on the medium. Nothing can be said until it works.
	unreadable finding = iota
	// staleControl: a segment holds a valid record that was written after the control file.
	staleControl
	// badFile: a segment from the checkpoint on is missing, cut short or in part unreadable, or has a bad header.
	badFile
	// staleBuffer: the buffer's head is damaged, or the segments are ahead of it.
	staleBuffer
	// unsafeShutdown: the segments' device or the buffer's has counted one since the log was opened.
	unsafeShutdown
	// vouched: after the first invalid record lies a valid one, written once that place was durable, or the
	// published end.
	vouched
)

// findings holds the error of each that a scan has made.
type findings [vouched + 1]error

// note records err, unless it is nil, as kind if it is damage and otherwise as unreadable. It reports whether it was
// nil.
func (f *findings) note(kind finding, err error) bool {
	if segment.ExceptDamage(err) != nil {
		kind = unreadable
	}
	if err != nil {
		f[kind] = err
	}
	return err == nil
}

// gravest returns the error to report. If it is nil, the log ends with its last whole batch.
func (f *findings) gravest() error { return cmp.Or(f[:]...) }
