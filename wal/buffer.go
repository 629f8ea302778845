package wal

import (
	"errors"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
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

func (l *Log) bufferStats(state *format.Control) BufferStats {
	stats := BufferStats{Path: state.Buffer.Path}
	if l.buffer == nil || stats.Path == "" {
		return stats
	}
	backlog := l.writer.Backlog()
	stats.Method, stats.Capacity = fileio.PmemDrain.String(), l.buffer.Capacity()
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
	if max(len(l.options.BufferPath), len(l.dir)) > format.MaxPathSize {
		return invalid("with a buffer, its path and the log's are at most %d bytes each", format.MaxPathSize)
	}
	return nil
}

// segmentMethod returns how the segments are made durable, and what they are on.
func (l *Log) segmentMethod() (fileio.Method, mapping.Medium, error) {
	options := l.options.file()
	method, medium, err := fileio.Resolve(l.lock.Path(), options)
	if err != nil || l.options.BufferPath == "" || options.Method != fileio.Auto || medium != mapping.Forced {
		return method, medium, err
	}
	// PMEM_IS_PMEM_FORCE is meant for the buffer. The disk behind it is still synced.
	options.Method = fileio.OpenDirect
	if method, medium, err := fileio.Resolve(l.lock.Path(), options); err == nil {
		return method, medium, nil
	}
	return fileio.Fdatasync, medium, nil
}

func (l *Log) bufferRequest() ring.Request {
	o := &l.options
	return ring.Request{
		Path: o.BufferPath, Size: o.BufferSize, Mode: o.Mode, RequirePmem: o.RequirePmem, Log: l.control.State().Log, Home: l.dir,
		Epoch: l.control.State().Epoch,
	}
}

// claimBuffer takes the buffer that the options name, unless there is none or it has been taken.
func (l *Log) claimBuffer() (err error) {
	if l.options.BufferPath != "" && l.buffer == nil {
		l.buffer, err = ring.Claim(l.bufferRequest())
	}
	return err
}

// bindBuffer follows recovery, which has drained and undone any old binding.
func (l *Log) bindBuffer() error {
	if err := l.claimBuffer(); err != nil || l.buffer == nil {
		return err
	}
	if err := syncAncestors(l.options.BufferPath); err != nil {
		return err
	}
	// The ring goes first: a control file that names a binding can always expect to find it.
	state := l.control.State()
	binding, err := l.buffer.Bind(l.bufferRequest(), format.Hint{Durable: state.Checkpoint, Epoch: state.Epoch})
	if err != nil {
		return err
	}
	l.catalog.SetBuffer(l.buffer)
	return l.control.Update(func(state *format.Control) {
		state.Volatile = l.buffer.Volatile() || forced(state)
		state.Buffer, state.Medium = binding, uint8(l.buffer.Medium())
	})
}

// releaseBuffer lets go of the buffer that state was bound to, if it is there to be let go of.
func (l *Log) releaseBuffer(state *format.Control) error {
	r, err := ring.Attach(l.dir, l.options.BufferPath, state, true)
	if errors.Is(err, ErrCorrupt) {
		return nil
	}
	if r == nil {
		return err
	}
	return errors.Join(r.Release(), r.Close())
}
