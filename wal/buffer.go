package wal

import (
	"errors"
	"time"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
)

// BufferStats describes the non-volatile buffer. It is zero without one, and a read-only Log has only the Path.
type BufferStats struct {
	Path string
	// Method is "pmem_drain", or "msync" on an ordinary file, which is no faster than its disk.
	Method string
	// Capacity is how many bytes the ring holds, and Fill how many of them are not yet in a segment.
	Capacity, Fill int64
	// LagRecords is how many records that is, and Lag about how long the oldest has waited.
	LagRecords uint64
	Lag        time.Duration
}

// logBuffer is a writer's buffer, and zero without one. Only this file asks which.
type logBuffer struct {
	claimed  *medium.Ring // until it is bound, and the Log's source has it
	flusher  *medium.RingFlusher
	capacity int64
}

func (l *Log) bufferStats(state *format.Control) BufferStats {
	stats := BufferStats{Path: state.Buffer.Path}
	if l.buffer.flusher == nil || stats.Path == "" {
		return stats
	}
	backlog := l.buffer.flusher.Backlog()
	stats.Method, stats.Capacity = fileio.PmemDrain.String(), l.buffer.capacity
	if mapping.Medium(state.Medium) == mapping.File {
		stats.Method = fileio.Msync.String()
	}
	stats.Fill, stats.LagRecords, stats.Lag = backlog.Bytes, backlog.Records, backlog.Age
	return stats
}

// resolveBuffer makes BufferPath absolute, as it is recorded in the log.
func (l *Log) resolveBuffer() (err error) {
	if l.options.BufferPath == "" {
		return nil
	}
	if l.options.BufferPath, err = resolve(l.options.BufferPath); err != nil {
		return err
	}
	if max(len(l.options.BufferPath), len(l.path)) > format.MaxPathSize {
		return invalid("with a buffer, its path and the log's are at most %d bytes each", format.MaxPathSize)
	}
	return nil
}

// segmentMethod returns how the segments are made durable, and what they are on.
func (l *Log) segmentMethod() (fileio.Method, mapping.Medium, error) {
	options := l.options.file(l.dir)
	method, kind, err := fileio.Resolve(l.lock.Path(), options)
	if err != nil || l.options.BufferPath == "" || options.Method != fileio.Auto || kind != mapping.Forced {
		return method, kind, err
	}
	// PMEM_IS_PMEM_FORCE is meant for the buffer. The disk behind it is written as it would be behind real pmem.
	options.Method = fileio.OpenDirect
	if method, kind, err := fileio.Resolve(l.lock.Path(), options); err == nil {
		return method, kind, nil
	}
	return fileio.Fdatasync, kind, nil
}

func (l *Log) bufferRequest() medium.Request {
	o := &l.options
	return medium.Request{
		Path: o.BufferPath, Size: o.BufferSize, Mode: o.Mode, RequirePmem: o.RequirePmem, Log: l.control.State().Log, Home: l.path,
		Dir: l.dir, Epoch: l.control.State().Epoch, Closed: l.control.State().Clean,
	}
}

// newSource returns a Source that only reads.
func (l *Log) newSource() *medium.Reader {
	return &medium.Reader{Dir: l.path, Path: l.options.BufferPath}
}

// attachBuffer precedes recovery, and locks the buffer that the log crashed with. Failing that it
// claims the new one now, so that if it cannot be had the log stays as it is.
func (l *Log) attachBuffer() error {
	if state := l.control.State(); state.Buffer.Path != "" {
		l.source.Writable = true
		return l.source.Attach(state)
	}
	return l.claimBuffer()
}

// claimBuffer takes the buffer that the options name, unless there is none or it has been taken.
func (l *Log) claimBuffer() (err error) {
	if l.options.BufferPath != "" && l.buffer.claimed == nil {
		l.buffer.claimed, err = medium.Claim(l.bufferRequest())
	}
	return err
}

// openSink follows recovery, which has flushed and undone any old binding. It returns where commits end.
func (l *Log) openSink(method fileio.Method) (medium.Sink, medium.Flusher, error) {
	if err := l.claimBuffer(); err != nil {
		return nil, nil, err
	}
	if l.buffer.claimed == nil {
		return medium.New(method, l.lock)
	}
	if err := syncAncestors(l.options.BufferPath); err != nil {
		return nil, nil, err
	}
	// The ring goes first: a control file that names a binding can always expect to find it.
	ring, head := l.buffer.claimed, format.End{Durable: l.control.State().Checkpoint, Epoch: l.control.State().Epoch}
	binding, err := ring.Bind(l.bufferRequest(), head)
	if err != nil {
		return nil, nil, err
	}
	l.buffer.claimed = nil
	err = errors.Join(l.source.Use(ring, binding), l.control.Update(func(state *format.Control) {
		state.Volatile = ring.Volatile() || forced(state)
		state.Buffer, state.Medium = binding, uint8(ring.Medium())
	}))
	if err != nil {
		return nil, nil, err
	}
	commits, flusher := medium.NewBuffered(ring, head, l.dir, l.lock)
	l.buffer.flusher, l.buffer.capacity = flusher, ring.Capacity()
	return commits, flusher, nil
}

// rescueBuffered flushes a Log that has failed with its disk in order. Its buffer has been
// deleted, or may be taken by a copy that is restored in its place.
func (l *Log) rescueBuffered() {
	if l.buffer.flusher != nil && errors.Is(l.queue.Failure(), ErrReplaced) {
		_ = l.buffer.flusher.Flush(l.tail.Encoder.Next) // the caller is told of the first failure
	}
}

// releaseBuffer lets go of the buffer that state was bound to, if it is there to be let go of.
func (l *Log) releaseBuffer(state *format.Control) error {
	r := l.newSource()
	r.Writable = true
	if err := r.Attach(state); err != nil && !errors.Is(err, ErrCorrupt) {
		return err
	}
	return r.Release()
}

func (l *Log) closeBuffer() (err error) {
	if l.buffer.claimed != nil {
		err = l.buffer.claimed.Close()
	}
	if l.source != nil {
		err = errors.Join(err, l.source.Close())
	}
	return err
}
