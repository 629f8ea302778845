package backup

import (
	"context"
	"errors"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// maxPins bounds the descriptors. The pinned segments are the oldest not yet copied, which
// TruncateFront takes first.
const maxPins = 256

// readBlock is the size of a direct read.
const readBlock = 2 << 20

// link is where one segment's records end and the next one's must begin.
type link struct {
	known chan struct{} // closed once the rest is set
	at    format.Position
	epoch uint64
}

// job is the copying of one segment.
type job struct {
	sequence uint64
	pin      *segment.Pin
	from, to *link
	result   *segment.ScanResult // set if it succeeds
	err      error
	final    *segment.Snapshot // in the last segment, for where the log must end
}

// copySegments copies those not yet copied. With an error it returns the segment that met it.
func (b *backup) copySegments(outer context.Context, s segment.Snapshot) (failed uint64, err error) {
	start := &link{known: make(chan struct{}), at: s.State.First}
	close(start.known)
	if n := len(b.copied); n > 0 {
		start.at, start.epoch = b.copied[n-1].End, b.copied[n-1].LastEpoch
	}
	b.meter.restart(int64(start.at.Logical-s.State.First.Logical), int64(s.End.Logical-s.State.First.Logical))

	ctx, stop := context.WithCancel(outer)
	defer stop()
	var jobs []*job
	b.meter.watch(func() { jobs = b.runJobs(ctx, stop, s, start) }, stop)
	if failed, err = b.collect(jobs); err == nil {
		err = outer.Err()
	}
	return failed, err
}

// limits keeps a backup to about a quarter of the process's descriptors. A pin has one, and a worker three.
func (b *backup) limits() (pins, workers int) {
	each := max(vfs.MaxOpenFiles()/8, 3)
	return min(maxPins, each), min(b.Workers, each/3)
}

// runJobs pins the segments from start on for the workers, and waits for those.
func (b *backup) runJobs(ctx context.Context, stop context.CancelFunc, s segment.Snapshot, start *link) (jobs []*job) {
	pins, maxWorkers := b.limits()
	queue := make(chan *job, pins)
	var workers sync.WaitGroup
	work := sync.OnceFunc(func() {
		for range min(maxWorkers, len(queue)) {
			workers.Go(func() { b.work(ctx, stop, queue) })
		}
	})
	for sequence := start.at.Segment; sequence <= lastSegment(s) && ctx.Err() == nil; sequence++ {
		j := &job{sequence: sequence, from: start, to: &link{known: make(chan struct{})}}
		if sequence == s.End.Segment {
			j.final = &s
		}
		jobs, start = append(jobs, j), j.to
		j.pin, j.err = s.Pin(sequence)
		if j.err != nil {
			stop()
			break
		}
		if len(queue) == pins { // pinning comes first, as it races with TruncateFront
			work()
		}
		queue <- j
	}
	close(queue)
	work()
	workers.Wait()
	return jobs
}

// collect keeps the jobs that succeeded up to the first that did not, and picks the error that
// matters: the first that is not damage, since starting again cannot cure it, or else the first.
func (b *backup) collect(jobs []*job) (failed uint64, err error) {
	whole := true
	for _, j := range jobs {
		whole = whole && j.err == nil
		if whole {
			b.copied = append(b.copied, j.result)
		}
		switch {
		case j.err == nil || errors.Is(j.err, context.Canceled):
		case !errors.Is(j.err, format.ErrCorrupt):
			return j.sequence, j.err
		case err == nil:
			failed, err = j.sequence, j.err
		}
	}
	return failed, err
}

func (b *backup) work(ctx context.Context, stop context.CancelFunc, queue <-chan *job) {
	var input, block []byte
	for j := range queue {
		if size := int(min(j.pin.Header.Size, int64(b.BlockSize))); len(block) < size {
			block = fileio.NewSectorBuffer(size)
		}
		if size := int(min(j.pin.Header.Size, readBlock)); b.Cache != pagecache.Keep && len(input) < size {
			input = fileio.NewSectorBuffer(size)
		}
		j.err = ctx.Err()
		if j.err == nil {
			j.err = b.copySegment(ctx, j, input, block)
		}
		j.pin.Close()
		j.pin = nil
		if j.err != nil {
			stop()
		}
	}
}

func (b *backup) copySegment(ctx context.Context, j *job, input, block []byte) (err error) {
	header := j.pin.Header
	out, err := b.openSegment(header, j.pin.Live, block)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	unpaid, step := int64(0), b.meter.step()
	j.result, err = j.pin.Walk(input, func(record []byte, at format.Position) error {
		if err := out.Put(record, at.Offset); err != nil {
			return err
		}
		unpaid += format.RecordSize(len(record) - format.HeaderSize)
		if unpaid < step {
			return nil
		}
		n := unpaid
		unpaid = 0
		return b.meter.pay(ctx, n)
	})
	if err == nil {
		err = b.meter.pay(ctx, unpaid)
	}
	if err == nil {
		err = j.join(ctx)
	}
	if err != nil {
		return err
	}
	if err := out.Put(j.result.Trailer()); err != nil {
		return err
	}
	return out.Finish()
}

// openSegment readies the copy of a segment for the records in live.
func (b *backup) openSegment(header format.SegmentHeader, live vfs.Span, block []byte) (*pagecache.Writer, error) {
	path := b.dir.Join(header.Log.SegmentName(header.Sequence))
	if header.Sequence >= b.held.First && header.Sequence < b.held.Next {
		return pagecache.Resume(b.dir, path, header.Size, live, b.Cache, block)
	}
	out, err := pagecache.Create(b.dir, path, header.Size, live, b.Mode, b.Cache, block)
	if err != nil {
		return nil, err
	}
	if err := out.Put(header.Encode(b.owner), 0); err != nil {
		return nil, errors.Join(err, out.Close())
	}
	return out, nil
}

// join waits for the segment before, and checks that no record is missing in between or at the end.
func (j *job) join(ctx context.Context) error {
	select {
	case <-j.from.known:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := j.result.Follow(j.from.at, j.from.epoch); err != nil {
		return err
	}
	if j.final != nil && !j.final.EndsAt(j.result.End) {
		return j.result.Misplaced(j.result.Start)
	}
	j.to.at, j.to.epoch = j.result.End, j.result.LastEpoch
	close(j.to.known)
	return nil
}
