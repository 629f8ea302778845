// Package backup copies a log that may be in use, checksumming every record on the way.
//
// Records stay at their offsets, under their segments' salts, so the bytes that were checked are
// the bytes that are written. A record of a later epoch than the snapshot's fails the check, so
// a copy that passes is the log exactly as it was at the snapshot, whatever has happened since.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// maxAttempts ends a race with truncations that the copy cannot win.
const maxAttempts = 32

var errOvertaken = errors.New("the log was cut meanwhile")

// Config says how to copy.
type Config struct {
	Workers           int
	BlockSize         int
	Cache             pagecache.Cache
	Mode              fs.FileMode
	KeepsMode         bool // new files get that of a control file instead
	Update, MustExist bool
	BytesPerSecond    int64                   // 0 is no limit
	Progress          func(done, total int64) // may be nil; called on Write's goroutine
	Next              uint64                  // the copy ends before this index, unless it is 0
	History           bool                    // the copy keeps what the log drops from its front, from now on
}

type backup struct {
	Config
	source *reader.Follower
	dir    *vfs.Dir
	meter  meter
	// copied lists the segments in dir, which are durable and consecutive.
	copied []*segment.ScanResult
	owner  format.Owner // the log's, for the segments' labels
	// held is the range that dir had before. Those segments are written in place.
	held format.Range
}

func newBackup(source *reader.Follower, dir *vfs.Dir, config Config) *backup {
	b := &backup{Config: config, source: source, dir: dir, owner: source.Catalog.View().State.Owner}
	b.meter.rate, b.meter.progress, b.meter.reports = config.BytesPerSecond, config.Progress, make(chan report)
	return b
}

// retry runs attempt on new snapshots until no truncation overtakes it. With an error, attempt returns the segment that
// met it.
func (b *backup) retry(
	ctx context.Context, attempt func(context.Context, segment.Snapshot) (failed uint64, err error),
) error {
	for range maxAttempts {
		snapshot, err := b.source.Snapshot()
		if err != nil {
			return err
		}
		failed := snapshot.State.First.Segment
		if err = b.shorten(&snapshot); err == nil {
			failed, err = attempt(ctx, snapshot)
		}
		switch {
		case err == nil:
			b.meter.report(math.MaxInt64)
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errOvertaken):
		case !errors.Is(err, format.ErrCorrupt) || !b.overtaken(snapshot, failed):
			return err
		}
	}
	return fmt.Errorf("truncations overtook the copy %d times; let it go faster, or pause them", maxAttempts)
}

// shorten ends the latest snapshot before Next, as TruncateBack would.
func (b *backup) shorten(s *segment.Snapshot) error {
	switch first := s.State.First.Index; {
	case b.Next == 0 || b.Next == s.End.Index:
		return nil
	case b.Next > s.End.Index:
		return fmt.Errorf("%w: the copy cannot end before %d, as the log's next index is %d", segment.ErrNotFound,
			b.Next, s.End.Index)
	case b.Next < first:
		return fmt.Errorf("%w: the copy cannot end before %d, as the log starts at %d", segment.ErrNotFound, b.Next,
			first)
	}
	catalog := b.source.Catalog
	cut, err := catalog.FindCut(catalog.View(), b.Next)
	if err != nil {
		return err
	}
	before, after, err := catalog.BatchAround(catalog.View(), b.Next)
	if err != nil {
		return err
	}
	if before < b.Next {
		return refusal("the copy cannot end before %d, which is inside a batch; it can before %d or %d", b.Next, before,
			after)
	}
	end, err := catalog.CutAt(catalog.View(), cut)
	state := *s.State
	state.CutAt(end, b.Next)
	s.State, s.End = &state, state.Checkpoint
	return err
}

func (b *backup) fill(ctx context.Context, s segment.Snapshot) (failed uint64, err error) {
	if err := b.keepValid(s); err != nil {
		return 0, err
	}
	if failed, err = b.copySegments(ctx, s); err != nil {
		return failed, err
	}
	return s.End.Segment, b.finish(s)
}

// overtaken reports whether a truncation or a deletion of the log explains why a segment of old failed its checks.
func (b *backup) overtaken(old segment.Snapshot, sequence uint64) bool {
	now, err := b.source.Snapshot()
	if err != nil {
		return errors.Is(err, store.ErrReplaced) // which the next attempt reports
	}
	// Purge erases what was dropped from a segment that stays.
	trimmed := now.State.First != old.State.First && now.State.First.Segment >= sequence
	return now.State.Epoch != old.State.Epoch || trimmed
}

// keepValid removes what an earlier attempt wrote, but for the segments that s still has unchanged.
func (b *backup) keepValid(s segment.Snapshot) error {
	// An epoch gives out each index once. So if a segment's first record is still in the log, all
	// the segments before it are as they were.
	for proven := false; !proven && len(b.copied) > 0; {
		witness := b.copied[len(b.copied)-1]
		b.copied = b.copied[:len(b.copied)-1]
		if index := witness.Start.Index; index >= s.State.First.Index && index < s.End.Index {
			at, h, err := b.source.Catalog.Find(b.source.Catalog.View(), index)
			proven = err == nil && at == witness.Start && h.Epoch == witness.FirstEpoch
		}
	}
	b.copied = slices.DeleteFunc(b.copied, func(c *segment.ScanResult) bool {
		return c.Start.Segment < s.State.First.Segment
	})
	return empty(b.dir, func(name string) bool {
		sequence, ok := s.State.Log.Sequence(name)
		return name == format.LockName || ok && len(b.copied) > 0 && sequence >= b.copied[0].Start.Segment &&
			sequence <= b.copied[len(b.copied)-1].Start.Segment
	})
}

// finish writes the control file, without which dir is no log.
func (b *backup) finish(s segment.Snapshot) error {
	state := *s.State
	state.Checkpoint, state.LastSegment = s.End, lastSegment(s)
	state.Lineage = format.Lineage{Start: state.First.Index}
	state.MakeBackup(b.kind(format.Mirror), state.Epoch)
	state.LastEpoch = b.lastEpoch()
	state.FitConsumers(true)
	state.Generation = 1 // by which a reader can tell that the copy was put over the log's files
	for _, c := range b.copied {
		state.Checkpoint.Logical = c.End.Logical // lower than the source's, if that has lost records
		if _, err := b.dir.Stat(b.dir.Join(state.Log.SegmentName(c.Start.Segment))); err != nil {
			return fmt.Errorf("a part of the copy is gone: %w", err)
		}
	}
	// The control file makes the directory a log, so the segments' names are durable first.
	if err := b.dir.SyncDir(b.dir.Path()); err != nil {
		return err
	}
	if err := store.Create(b.dir, &state, b.Mode); err != nil {
		return err
	}
	return b.dir.SyncDir(b.dir.Path())
}

// lastEpoch returns that of the record with which the copying ended, or 0.
func (b *backup) lastEpoch() uint64 {
	if n := len(b.copied); n > 0 && b.copied[n-1].EndsInData {
		return b.copied[n-1].LastEpoch
	}
	return 0
}

// kind returns what becomes of a copy of the given kind.
func (b *backup) kind(was format.BackupKind) format.BackupKind {
	if b.History {
		return format.History
	}
	return was
}

func lastSegment(s segment.Snapshot) uint64 { return min(s.State.LastSegment, s.End.Segment) }
