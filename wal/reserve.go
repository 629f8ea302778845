package wal

import (
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// Reserve is for a layer that must write in order to free space, as package streams does. It has the log set aside
// enough disk space to copy any one of its segments, and size bytes more. It returns how many more the disk had room
// for, which is negative if it lacks even that for the copy.
//
// From then on an append that needs a new segment is ErrFull unless the reserve stays whole, and truncations fill the
// reserve first. Only StartSegment draws on it. Its files outlast Close, and the next Reserve takes them over.
func (l *Log) Reserve(size int64) (held int64, err error) {
	const op = "reserve space for"
	if size < 0 || size > maxReserve {
		return 0, l.wrap(op, invalid("%d bytes is negative or over 1 PiB", size))
	}
	err = l.change(op, func() (err error) {
		held, err = l.manager.Reserve(size)
		return err
	})
	return held, err
}

const maxReserve = 1 << 50

// StartSegment ends the segment that is being filled, and goes on in one that is just large enough for a batch of size
// bytes, counted as in Stats.LiveBytes. It is at least 64 KiB. On a full disk it comes out of the reserve, or else
// the call is ErrFull and changes nothing.
func (l *Log) StartSegment(size int64) error {
	return l.exclusive("start a segment in", func(*segment.View) error {
		if size < 0 || size > format.MaxBatchSize {
			return invalid("a batch has from 0 to %d bytes, not %d", format.MaxBatchSize, size)
		}
		return l.queue.Classify(l.tail.StartSegment(size))
	})
}
