package streams

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// loadAttempts is how often a read-only Open starts again because a writer has reclaimed what it was reading.
const loadAttempts = 32

// load builds the index from a checkpoint and the batches after it.
func (s *Set) load() error {
	for range loadAttempts {
		first, _ := s.log.Bounds()
		err := s.loadOnce()
		if now, _ := s.log.Bounds(); now == first || !isLoss(err) {
			return err
		}
	}
	return fmt.Errorf("%w: a writer keeps reclaiming what is being read; open a backup instead", wal.ErrNotFound)
}

func (s *Set) loadOnce() error {
	anchor, err := s.findAnchor()
	if err != nil {
		return err
	}
	first, next := s.log.Bounds() // after the anchor, which a writer may have advanced
	if anchor.Latest >= next {
		return hidden(fmt.Errorf("the log has been cut at %d, before its last checkpoint", next))
	}
	l := loader{Set: s, end: next}
	if err = l.load(anchor.Latest, anchor); errors.Is(err, wal.ErrCorrupt) && anchor.Latest != 0 {
		if l.load(anchor.Previous, anchor) == nil {
			anchor.Latest, err = anchor.Previous, nil
		}
	}
	if err != nil {
		return err
	}
	s.next, s.cleaner.anchor, s.cleaner.first = next, anchor, first
	s.logBytes.Store(s.log.Stats().LiveBytes)
	return s.loadMeta()
}

// findAnchor returns the log's anchor. It gives a new log one.
func (s *Set) findAnchor() (anchor format.Anchor, err error) {
	if b, found := s.log.Meta(format.AnchorKey); found {
		anchor, ok := format.ParseAnchor(b)
		if !ok {
			return anchor, hidden(errors.New("its anchor is malformed"))
		}
		if anchor.Version > format.Version {
			return anchor, fmt.Errorf("%w: its streams have version %d, and this release reads up to %d", wal.ErrVersion, anchor.Version, format.Version)
		}
		return anchor, nil
	}
	// A log that has records lost its meta with its control file.
	anchor.Version = format.Version
	first, _ := s.log.Bounds()
	nextBatch := first
	err = eachIntact(s.log, first, func(r wal.Record) {
		h, ok := format.ParseHeader(r.Data, r.Index)
		if !ok || r.Index < nextBatch { // a caller's record may look like a header
			return
		}
		if nextBatch = r.Index + 1 + h.Records; len(h.Steps) == 1 && h.Steps[0].Kind == format.Checkpoint {
			anchor.Latest, anchor.Previous = r.Index, anchor.Latest
		}
	})
	if err == nil && !s.options.ReadOnly {
		err = s.log.SetMeta(format.AnchorKey, anchor.Encode())
	}
	return anchor, err
}

// eachIntact lends use the records from an index on, and passes over damage and gaps.
func eachIntact(log *wal.Log, from uint64, use func(wal.Record)) error {
	for {
		var failure error
		for record, err := range log.Scan(from) {
			if failure = err; err == nil {
				use(record)
			}
		}
		var gap *wal.GapError
		var damage *wal.CorruptionError
		switch {
		case errors.As(failure, &gap):
			from = gap.Next
		case errors.As(failure, &damage) && damage.Next > from:
			from = damage.Next
		default:
			return failure
		}
	}
}

// hidden returns the error of damage whose effect on the streams cannot be known.
func hidden(cause error) error {
	return fmt.Errorf("%w, and it cannot be told which streams have changed: %w; heal it from a backup with `pmemwal salvage --from`", wal.ErrCorrupt, cause)
}

func isLoss(err error) bool {
	return errors.Is(err, wal.ErrCorrupt) || errors.Is(err, wal.ErrGap) || errors.Is(err, wal.ErrNotFound)
}

// loader reads one checkpoint and what follows it.
type loader struct {
	*Set
	end  uint64
	asOf map[string]uint64 // of each stream's snapshot
	// idle holds the batches that are known to change nothing, with their numbers of data records.
	idle map[uint64]uint64
}

func (l *loader) load(checkpoint uint64, anchor format.Anchor) error {
	l.index, l.asOf, l.idle = newIndex(), map[string]uint64{}, map[uint64]uint64{anchor.Latest: 0, anchor.Previous: 0}
	l.cleaner.checkpoint, l.cleaner.sinceCheckpoint = checkpointInfo{start: 1}, 0
	var err error
	if checkpoint != 0 {
		err = l.loadCheckpoint(checkpoint)
	}
	if err == nil {
		err = l.replay()
	}
	if isLoss(err) {
		return hidden(err)
	}
	return err
}

func malformed(at uint64) error {
	return fmt.Errorf("%w: record %d of the log is not what a set would have written", wal.ErrCorrupt, at)
}

func (l *loader) loadCheckpoint(at uint64) error {
	data, err := l.log.Read(at)
	if err != nil {
		return err
	}
	h, ok := format.ParseHeader(data, at)
	if !ok || len(h.Steps) != 1 || h.Steps[0].Kind != format.Checkpoint {
		return malformed(at)
	}
	l.index.next, l.cleaner.checkpoint = h.Steps[0].From, checkpointInfo{start: h.Steps[0].From, end: at + 1}
	for _, piece := range h.Steps[0].Pieces {
		if data, err = l.log.ReadInto(data, piece+1); err != nil {
			return err
		}
		snapshots, ok := format.ParsePiece(data)
		for i := 0; ok && i < len(snapshots); i++ {
			ok = l.restore(&snapshots[i])
		}
		if !ok {
			return malformed(piece + 1)
		}
		l.idle[piece] = 1
		l.cleaner.checkpoint.size += recordSize(len(data))
	}
	l.cleaner.sinceCheckpoint = -l.cleaner.checkpoint.size // the replay passes it
	return nil
}

func (l *loader) restore(snapshot *format.Snapshot) bool {
	x := &l.index
	if _, twice := l.asOf[snapshot.Name]; twice {
		return false
	}
	if l.asOf[snapshot.Name] = snapshot.AsOf; snapshot.First == 0 {
		return true
	}
	st := x.hold(snapshot.Name)
	x.setExists(st, true)
	st.first, st.records, st.oldest = snapshot.First, snapshot.Records, 0
	st.ordered = st.bounds()
	for _, location := range st.records {
		x.liveBytes += recordSize(location.Size)
	}
	for _, v := range snapshot.Meta {
		x.setMeta(st, v.Key, value{Location: v.Location})
	}
	return true
}

// replay applies the batches after the checkpoint. Their data records may be lost, but not their headers.
func (l *loader) replay() error {
	x := &l.index
	var failure error
	err := eachIntact(l.log, x.next, func(r wal.Record) {
		if l.passIdle(); failure == nil && r.Index == x.next && r.Index < l.end {
			failure = l.replayBatch(r)
		}
		l.cleaner.sinceCheckpoint += recordSize(len(r.Data))
	})
	switch l.passIdle(); {
	case err != nil || failure != nil:
		return errors.Join(err, failure)
	case x.next > l.end:
		return fmt.Errorf("%w: the log has been cut inside a batch, at %d", wal.ErrCorrupt, l.end)
	case x.next < l.end:
		_, err = l.log.Read(x.next)
		return errors.Join(err, fmt.Errorf("%w: the batch at %d is lost", wal.ErrCorrupt, x.next))
	}
	return nil
}

func (l *loader) passIdle() {
	for records, ok := l.idle[l.index.next]; ok; records, ok = l.idle[l.index.next] {
		l.index.next += 1 + records
	}
}

func (l *loader) replayBatch(r wal.Record) error {
	x := &l.index
	h, ok := format.ParseHeader(r.Data, r.Index)
	if !ok {
		return malformed(r.Index)
	}
	at := r.Index + 1
	for i := range h.Steps {
		step := &h.Steps[i]
		if step.Stream != "" && r.Index >= l.asOf[step.Stream] {
			if _, changes, _ := x.streams[step.Stream].bounds().after(step); !changes {
				return malformed(r.Index)
			}
			x.order(step)
			x.applyStep(step, at, nil)
		}
		at += step.Records()
	}
	x.next = r.Index + 1 + h.Records
	return nil
}

// loadMeta reads every value now, as Meta could report no error later: a vote that is lost must not pass for none.
func (s *Set) loadMeta() (err error) {
	for name, st := range s.index.streams {
		for key, v := range st.meta {
			if v.data, err = s.log.Read(v.Index()); isLoss(err) {
				return fmt.Errorf("%w: stream %q has lost its value of %q: %w; heal it from a backup with `pmemwal salvage --from`", wal.ErrCorrupt, name, key, err)
			} else if err != nil {
				return err
			}
			st.meta[key] = v
		}
	}
	return nil
}
