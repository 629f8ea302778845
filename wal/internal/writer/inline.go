package writer

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
)

// maxScratch is the largest encoding buffer that is kept for the next batch.
const maxScratch = 1 << 20

// inlineCommitter commits each batch by itself, on its caller's goroutine, with the queue's lock held.
type inlineCommitter struct {
	*pipeline
	counts  Counts
	scratch []byte
	_       [64]byte
	// minLarge is the size from which a batch takes a reservation.
	minLarge atomic.Int64
}

func (c *inlineCommitter) large(size int64) bool {
	return size >= minParallel && size >= c.minLarge.Load() && c.medium.Parallel()
}

// observe learns how much the medium takes in the time of a hand-over. A slow commit counts for little, as its writer
// may have been descheduled.
func (c *inlineCommitter) observe(size int64, took time.Duration) {
	c.counts.Latency.observe(took)
	if size >= minParallel && took > 0 {
		c.minLarge.Store(max(size*int64(handOver)/int64(took), c.minLarge.Load()*15/16))
	}
}

// commit returns the batch's last index. The batch ends by limit.
func (c *inlineCommitter) commit(records [][]byte, size, limit int64) (last uint64, err error) {
	var start time.Time
	timed := c.counts.Commits%sampleEvery == 0
	if timed {
		start = time.Now()
	}
	if frames, ok := c.frames(records, size, limit); ok {
		err = c.commitFrames(frames, records)
	} else {
		err = c.commitCopy(records, size)
	}
	if err != nil {
		return 0, c.fail(err)
	}
	if timed {
		c.observe(size, time.Since(start))
	}
	c.counts.add(1, len(records), size)
	return c.encoder.Next.Index - 1, nil
}

func (c *inlineCommitter) frames(records [][]byte, size, limit int64) (medium.Frames, bool) {
	framed := c.encoder.FramedSize(records, size, limit)
	// The cache needs a copy of the very bytes that were committed, which frames do not leave.
	if framed == 0 || c.cache.WantsCommits() {
		return medium.Frames{}, false
	}
	return c.medium.Frames(c.encoder.Next.Offset, framed)
}

func (c *inlineCommitter) commitFrames(frames medium.Frames, records [][]byte) error {
	e := c.encoder
	end, err := frames.Store(e, e.Next.Index, records)
	if err != nil {
		return err
	}
	// An atomic store waits for the frames to drain, so those come last.
	c.medium.Framed(end)
	err = c.space.publish(end)
	for _, data := range records {
		e.Pass(e.Next.AfterPadded(len(data)))
	}
	return err
}

// encodePadded pads the batch to whole lines, which non-temporal stores write fastest. It reuses buf.
func encodePadded(buf []byte, e *format.Encoder, first uint64, records [][]byte, size int64) []byte {
	return e.Append(slices.Grow(buf[:0], int(size)+format.Line), first, records, format.Padded)
}

func (c *inlineCommitter) commitCopy(records [][]byte, size int64) error {
	e := c.encoder
	offset := e.Next.Offset
	buf := encodePadded(c.scratch, e, e.Next.Index, records, size)
	if cap(buf) <= maxScratch {
		c.scratch = buf
	}
	if err := c.medium.Commit(buf, offset, e.Next); err != nil {
		return err
	}
	c.cache.AddCommit(buf, offset, e.Next.Offset)
	return c.space.publish(e.Next)
}
