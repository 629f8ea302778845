package medium

import (
	"slices"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

const (
	// A busy ring is moved in writes of about these sizes.
	minFlush = 1 << 20
	maxFlush = 4 << 20
	// flushInterval is the longest that records wait in the ring for company.
	flushInterval = 50 * time.Millisecond
)

// flusher is the sink.Flusher that moves what a ring holds to the tail. It is safe for concurrent use.
type flusher struct {
	ring   *Ring
	lock   *store.Lock
	worker sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	tail    *fileio.File
	epoch   uint64
	head    format.Position   // the segments are durable up to here
	end     format.Position   // and the ring up to here
	wanted  format.Position   // someone is waiting for head to get here
	marks   []format.Position // ends of commits between head and end, the threshold or more apart
	since   time.Time         // about when the oldest record in the ring was committed
	timer   *time.Timer
	err     error
	stopped bool
}

func newFlusher(r *Ring, at format.End, lock *store.Lock) *flusher {
	f := &flusher{ring: r, lock: lock, epoch: at.Epoch, head: at.Durable, end: at.Durable}
	f.changed.L = &f.mu
	f.timer = time.AfterFunc(flushInterval, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.want(f.end)
	})
	f.worker.Go(f.work)
	return f
}

// threshold is the least that is worth a write, and the distance between marks.
func (f *flusher) threshold() int64 { return min(f.ring.Capacity()/4, minFlush) }

func (f *flusher) reachesThreshold(from format.Position) bool {
	return f.end.Offset-from.Offset >= f.threshold()
}

func (f *flusher) want(p format.Position) {
	if f.wanted.Before(p) {
		f.wanted = p
		f.changed.Broadcast()
	}
}

func (f *flusher) work() {
	var current, following piece
	f.mu.Lock()
	defer f.mu.Unlock()
	for !f.stopped && f.err == nil {
		if !current.staged && (f.head == f.end || !f.reachesThreshold(f.head) && !f.head.Before(f.wanted)) {
			f.changed.Wait()
			continue
		}
		if !current.staged {
			current.from, current.to = f.head, f.cut(f.head)
		}
		tail, epoch, start := f.tail, f.epoch, time.Now()
		f.mu.Unlock()
		err := f.move(tail, &current, &following, epoch)
		f.mu.Lock()
		f.err = err
		if err == nil {
			f.head, f.since = current.to, start
			f.marks = slices.DeleteFunc(f.marks, func(mark format.Position) bool { return !f.head.Before(mark) })
			f.timer.Reset(flushInterval)
		}
		current, following = following, piece{buf: current.buf}
		f.changed.Broadcast()
	}
}

// piece is the commits that share one write to a segment.
type piece struct {
	from, to format.Position
	buf      []byte
	staged   bool // buf holds them
}

// cut returns where the piece that starts at from ends. A piece is only part of a full ring, so
// that writers can go on while the rest is moved.
func (f *flusher) cut(from format.Position) format.Position {
	for _, mark := range f.marks {
		if mark.Offset-from.Offset >= min(f.ring.Capacity()/2, maxFlush) {
			return mark
		}
	}
	return f.end
}

// move writes current to the segment, and meanwhile copies the following piece out of the ring if it is due.
func (f *flusher) move(tail *fileio.File, current, following *piece, epoch uint64) error {
	if !current.staged {
		if err := f.stage(current); err != nil {
			return err
		}
	}
	f.mu.Lock()
	due := f.reachesThreshold(current.to)
	following.from, following.to = current.to, f.cut(current.to)
	f.mu.Unlock()
	var staging sync.WaitGroup
	defer staging.Wait()
	if due {
		staging.Go(func() { _ = f.stage(following) }) // if it fails, its own move tries again
	}
	if err := tail.WriteTailIn(current.buf, current.from.Offset); err != nil {
		return err
	}
	return f.syncAndSetHead(tail, format.End{Durable: current.to, Epoch: epoch})
}

func (f *flusher) stage(p *piece) error {
	prefix := fileio.BlockPrefix(p.from.Offset)
	n := prefix + int(p.to.Offset-p.from.Offset)
	if cap(p.buf) < n || cap(p.buf) > 4*max(n, maxFlush) {
		p.buf = fileio.NewBuffer(n)
	}
	p.buf = p.buf[:n]
	err := f.ring.ReadAt(p.buf[prefix:], p.from.Offset)
	p.staged = err == nil
	return err
}

// syncAndSetHead moves the head past records that have been written to the tail, which frees their space.
func (f *flusher) syncAndSetHead(tail *fileio.File, head format.End) error {
	if err := tail.Sync(); err != nil {
		return err
	}
	if err := f.ring.SetHead(head); err != nil {
		return err
	}
	// Should the buffer be lost, only this shows that the segments' last commit was durable. Damage to it would
	// otherwise pass for a torn write.
	return f.lock.Publish(&head)
}

// awaitRoom waits until a commit of size bytes can be made, and returns the offset that commits may reach.
func (f *flusher) awaitRoom(size int64) (limit int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.err == nil && f.head != f.end && (f.ring.bypassedBy(size) ||
		f.end.Offset+size > f.head.Offset+f.ring.Capacity()) {
		f.want(f.end)
		f.changed.Wait()
	}
	return max(f.head.Offset+f.ring.Capacity(), f.end.Offset+size), f.err
}

// committed says that the ring now holds the records up to end.
func (f *flusher) committed(end format.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.head == f.end {
		f.since = time.Now()
		f.timer.Reset(flushInterval)
	}
	last := f.head
	if len(f.marks) > 0 {
		last = f.marks[len(f.marks)-1]
	}
	f.end = end
	if f.reachesThreshold(last) {
		f.marks = append(f.marks, end)
		f.changed.Broadcast()
	}
}

// Flush implements sink.Flusher.
func (f *flusher) Flush(p format.Position) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.err == nil && f.head != f.end && f.head.Before(p) {
		f.want(f.end)
		f.changed.Wait()
	}
	return f.err
}

// moveTo puts an empty ring at another place in the log.
func (f *flusher) moveTo(at format.End) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.head, f.end, f.wanted, f.epoch = at.Durable, at.Durable, at.Durable, at.Epoch
}

func (f *flusher) aim(tail *fileio.File) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tail = tail
}

func (f *flusher) stop() {
	f.mu.Lock()
	f.stopped = true
	f.changed.Broadcast()
	f.mu.Unlock()
	f.worker.Wait()
	f.timer.Stop()
}

// Flushed implements sink.Flusher.
func (f *flusher) Flushed(format.Position) format.Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.head
}

// Backlog implements Flusher.
func (f *flusher) Backlog() Backlog {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.head == f.end {
		return Backlog{Capacity: f.ring.capacity}
	}
	return Backlog{f.ring.capacity, f.end.Offset - f.head.Offset, f.end.Index - f.head.Index, time.Since(f.since)}
}
