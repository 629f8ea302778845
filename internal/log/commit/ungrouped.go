package commit

import (
	"slices"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/mapping"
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
	if frames := q.mapped.Frames(); frames != nil && q.env.Encoder.IsFrame(records) {
		err = q.commitFrame(frames, records[0])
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

// commitFrame takes a lone record from the caller's slice to the mapping in one pass.
func (q *Queue) commitFrame(frames *mapping.Mapping, data []byte) error {
	e := q.env.Encoder
	var header [format.HeaderSize]byte
	seed := e.FrameHeader(&header, e.Next.Index, len(data))
	if err := frames.WriteFrame(&header, data, seed, e.Next.Offset); err != nil {
		return err
	}
	// What can wait comes after the fence, where it runs while the stores drain. An atomic store
	// waits for them, so those come last.
	end := e.Next.AfterPadded(len(data))
	err := q.env.Publish(end)
	e.Pass(end)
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
	return q.env.Publish(e.Next)
}
