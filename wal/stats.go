package wal

import (
	"math"
	"time"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/writer"
	"github.com/pmemkit/pmem/walfile"
)

// Stats describes a log, and the work of this Log since Open. It marshals to JSON.
type Stats struct {
	// ID tells this log from every other but its copies.
	ID string
	// Version is that of the log's format.
	Version int
	// Owner is the Options' with which the log was made.
	Owner string
	// Backup says what kind of backup the log is, if it is one.
	Backup BackupKind
	// RolledBack is Recovery's, as of now.
	RolledBack bool
	// Compression is the latest writer's.
	Compression Compression
	// Keys has the KeyID of the log's key, and then those of the old ones that its records may still need.
	Keys []string
	// MayHaveGaps is false if the log has never held a gap.
	MayHaveGaps bool
	// Method is the segments', and Medium what commits end on: the buffer if there is one. For a
	// read-only Log they are the latest writer's.
	Method walfile.Method
	Medium pmem.Medium
	// PowerSafe is false on storage in memory, on a mount that skips flushes, such as with nobarrier, and on forced
	// pmem. A writable Open then logs a warning.
	PowerSafe bool

	// First and Next are Bounds.
	First, Next uint64
	// Oldest is the TimeOf the first record, or zero if there is none.
	Oldest time.Time
	// Consumers are in the order of their names.
	Consumers []ConsumerStats
	// LiveBytes is the size of the records, queued ones too. Each counts as its length plus 32,
	// rounded up to a multiple of 8.
	LiveBytes int64
	// DiskBytes is the size of the segments, with those prepared or waiting to be recycled.
	DiskBytes int64
	// ReservedBytes is the disk space that is set aside beside those: see Reserve.
	ReservedBytes int64
	Buffer        BufferStats

	// Appends counts the batches that have been committed, Records their records, Bytes their size
	// as in LiveBytes, and Commits the barriers that they shared.
	Appends, Records, Bytes, Commits uint64
	// Syncs counts every barrier: the commits', and those of the control file, of new segments and of the buffer's
	// flushes.
	Syncs uint64
	// Dropped counts the records that DropOldest and MaxAge have dropped.
	Dropped uint64
	// Failure is the text of the error that ended this Log's changes, or empty.
	Failure string
	// GroupSizes counts commits by how many batches they had.
	GroupSizes []Bucket[int]
	// CommitLatency counts commits by how long the write and its barrier took, and
	// CommitLatencySum adds those times up. On pmem one commit in 64 is timed.
	CommitLatency    []Bucket[time.Duration]
	CommitLatencySum time.Duration
}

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

// Bucket counts the values up to Max that are above the Max of the bucket before it. The last
// bucket of a histogram has the largest value of its type.
type Bucket[T int | time.Duration] struct {
	Max   T
	Count uint64
}

// Stats returns the current figures. It never waits for the writer's I/O, and also works after Close.
func (l *Log) Stats() Stats {
	state := l.state()
	s := Stats{
		ID: state.Log.String(), Version: int(state.Version), Owner: state.Owner.Name, Backup: backupKinds[state.Backup],
		RolledBack: state.RolledBack, MayHaveGaps: state.Gapped, PowerSafe: l.powerSafe(state),
		Method: walfile.Method(state.Method), Medium: pmem.Medium(state.Medium),
	}
	consumers := state.Consumers
	var u writer.Usage
	if l.options.ReadOnly {
		found := l.follower.Found()
		u.LiveBytes, u.DiskBytes = int64(found.Reach.Logical-found.State.First.Logical), l.reader.Catalog.DiskBytes()
	} else {
		u, consumers = l.writer.Usage(), l.writer.Consumers()
		if err := l.writer.Failure(); err != nil {
			s.Failure = err.Error()
		}
	}
	s.First, s.Next = l.reader.Catalog.View().Bounds()
	s.Oldest, s.Compression, s.Keys = l.reader.Oldest(), Compression(state.Compression), neededKeys(state)
	for _, c := range consumers {
		s.Consumers = append(s.Consumers, ConsumerStats{c.Name, c.Next, c.Pending(s.Next), c.Lost})
	}
	s.LiveBytes, s.DiskBytes, s.ReservedBytes = u.LiveBytes, u.DiskBytes, u.ReservedBytes
	s.Appends, s.Records, s.Bytes, s.Commits = u.Appends, u.Records, u.Bytes, u.Commits
	s.Syncs, s.Dropped, s.Buffer = u.Syncs, u.Dropped, bufferStats(state, u.Buffer)
	s.GroupSizes = histogram(u.Groups[:], 1, math.MaxInt)
	s.CommitLatency = histogram(u.Latency.Buckets[:], writer.LatencyUnit, math.MaxInt64)
	s.CommitLatencySum = u.Latency.Sum
	return s
}

func bufferStats(state *format.Control, b medium.Backlog) BufferStats {
	if b.Capacity == 0 || state.Buffer.Path == "" {
		return BufferStats{Path: state.Buffer.Path}
	}
	method := walfile.PmemDrain
	if mapping.Medium(state.Medium) == mapping.File {
		method = walfile.Msync
	}
	return BufferStats{state.Buffer.Path, method.String(), b.Capacity, b.Bytes, b.Records, b.Age}
}

// Segment is one of a log's files of records.
type Segment struct {
	Path string
	Size int64
	// First up to but not including Next are its live indexes, gaps among them. Damage can hide either, which is then
	// 0.
	First, Next uint64
	// Sealed is true once the log has moved on to another segment.
	Sealed bool
}

// Segments lists the segments from that of the first record to the one being filled. Once
// truncated, a file is recycled or emptied, unless it has another name: link one to keep it.
func (l *Log) Segments() []Segment {
	v, _ := l.reader.View() // a read reports what went wrong
	var segments []Segment
	for _, info := range l.reader.Catalog.Segments(v) {
		segments = append(segments, Segment(info))
	}
	return segments
}

func histogram[T int | time.Duration](counts []uint64, unit, largest T) []Bucket[T] {
	buckets := make([]Bucket[T], len(counts))
	for i, count := range counts {
		buckets[i] = Bucket[T]{unit << i, count}
	}
	buckets[len(buckets)-1].Max = largest
	return buckets
}

// WriterStatus says who writes a log.
type WriterStatus struct {
	// Live is true if a process has the log open for writing.
	Live bool
	// PID is the process of that writer, or of the one that crashed. It is 0 if that is not known.
	PID int
}

// Writer returns the status of the log's writer, which may be this Log.
func (l *Log) Writer() (WriterStatus, error) {
	if l.reader.Closed() {
		return WriterStatus{}, l.wrap("inspect", ErrClosed)
	}
	live, process, err := store.FindWriter(l.files.Dir)
	return WriterStatus{live, int(process)}, l.wrap("inspect", err)
}
