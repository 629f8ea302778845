package writer

import (
	"runtime"
	"slices"
	"time"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// maxScratch is the largest encoding buffer that is kept for the next batch.
const maxScratch = 1 << 20

// commitAlone commits one batch by itself, and returns its last index. The caller holds q.mu.
func (q *Queue) commitAlone(records [][]byte, size int64) (last uint64, err error) {
	var start time.Time
	timed := q.counts.Commits%SampleEvery == 0
	if timed {
		start = time.Now()
	}
	if frames, at := q.placeFrames(records, size); frames != nil {
		err = q.commitFrames(frames, at, records)
	} else {
		err = q.commitCopy(records, size)
	}
	if err != nil {
		q.line.head.signal()
		return 0, q.fail(err)
	}
	if timed {
		q.counts.Latency.observe(time.Since(start))
	}
	q.counts.add(1, len(records), size)
	return q.env.Encoder.Next.Index - 1, nil
}

// placeFrames returns where the batch goes as frames, or nil if it cannot.
func (q *Queue) placeFrames(records [][]byte, size int64) (frames *mapping.Mapping, at int64) {
	framed := q.env.Encoder.FramedSize(records, size)
	// The cache needs a copy of the very bytes that were committed, which frames do not leave.
	if framed == 0 || q.framer == nil || q.env.Cache.WantsCommits() {
		return nil, 0
	}
	return q.framer.Frames(q.env.Encoder.Next.Offset, framed)
}

// commitFrames takes each record from the caller's slice to the mapping in one pass, and fences after the last.
func (q *Queue) commitFrames(frames *mapping.Mapping, at int64, records [][]byte) error {
	if len(records) > 1 {
		// A fence orders only the stores of its own thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	e := q.env.Encoder
	var header [format.HeaderSize]byte
	end := e.Next
	for i, data := range records {
		last := i == len(records)-1
		seed := e.FrameHeader(&header, end, e.Next.Index, len(data), last)
		if err := frames.WriteFrame(&header, data, seed, at+end.Offset-e.Next.Offset, last); err != nil {
			return err
		}
		end = end.AfterPadded(len(data))
	}
	// What can wait comes after the fence, where it runs while the stores drain. An atomic store
	// waits for them, so those come last.
	q.framer.Framed(end)
	err := q.env.Publish(end)
	for _, data := range records {
		e.Pass(e.Next.AfterPadded(len(data)))
	}
	return err
}

// commitCopy pads the batch to whole lines, which non-temporal stores write fastest.
func (q *Queue) commitCopy(records [][]byte, size int64) error {
	e := q.env.Encoder
	offset := e.Next.Offset
	buf := e.Append(slices.Grow(q.scratch[:0], int(size)+format.Line), e.Next.Index, records, format.Padded)
	if cap(buf) <= maxScratch {
		q.scratch = buf
	}
	if err := q.env.Sink.Commit(buf, offset, e.Next); err != nil {
		return err
	}
	q.env.Cache.AddCommit(buf, offset, e.Next.Offset)
	return q.env.Publish(e.Next)
}
