package streams

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// loadAttempts is how often a read-only Open starts again because a writer has reclaimed what it was reading.
const loadAttempts = 1024

// loader builds the index from a checkpoint and the batches after it. Where some of those are lost, it keeps all that
// can still be known.
type loader struct {
	log    *wal.Log
	first  uint64 // the log's, when loading began
	anchor format.Anchor

	index      index
	checkpoint checkpointInfo
	replayed   int64             // the bytes that were read after the checkpoint's start
	asOf       map[string]uint64 // of each stream's snapshot
	// idle holds the batches that are known to change nothing, with their numbers of data records.
	idle map[uint64]uint64
	// values are the steps of the latest batch that wait for their data.
	values []valueStep
	mending

	lost   []bounds // the log's indexes of the batches whose headers are lost
	damage error    // the first loss that Salvage has yet to deal with
	torn   uint64   // the log's index of a batch that the log ends in, or 0
}

// load gives the set its index.
func (s *Set) load() error {
	for range loadAttempts {
		l := &loader{log: s.log, index: newIndex(), asOf: map[string]uint64{}}
		l.first, _ = s.log.Bounds()
		err := l.load()
		if err == nil {
			return s.adopt(l)
		}
		if !l.overtaken(err) {
			return err
		}
	}
	return fmt.Errorf("%w: a writer keeps reclaiming what is being read; open a backup instead", wal.ErrNotFound)
}

func (l *loader) overtaken(err error) bool {
	first, _ := l.log.Bounds()
	return errors.Is(err, wal.ErrNotFound) && first != l.first
}

func isLoss(err error) bool {
	return errors.Is(err, wal.ErrCorrupt) || errors.Is(err, wal.ErrGap) || errors.Is(err, wal.ErrNotFound)
}

func (l *loader) load() error {
	if err := l.readAnchor(); err != nil {
		return err
	}
	l.idle = map[uint64]uint64{l.anchor.Latest: 0, l.anchor.Previous: 0}
	whole, err := l.restoreCheckpoint(l.anchor.Latest)
	if err == nil && !whole {
		err = l.search()
	}
	if err != nil {
		return err
	}
	// A value that a writer reclaims before it is read has been moved or dropped by a batch that the replay then finds.
	if err := l.readValues(); err != nil {
		return err
	}
	return l.replay()
}

// readAnchor leaves it without checkpoints if the log is new, or has lost its meta with its control file.
func (l *loader) readAnchor() error {
	b, found := l.log.Meta(format.AnchorKey)
	anchor, ok := format.ParseAnchor(b)
	if !found || !ok {
		anchor = format.Anchor{}
	}
	if anchor.Version > format.Version {
		return fmt.Errorf("%w: its streams have version %d, and this release reads up to %d",
			wal.ErrVersion, anchor.Version, format.Version)
	}
	l.anchor = anchor
	return nil
}

// read returns nil for a record that is lost.
func (l *loader) read(index uint64) ([]byte, error) {
	data, err := l.log.Read(index)
	if isLoss(err) && !l.overtaken(err) {
		return nil, nil
	}
	return data, err
}

func isRoot(h *format.Header) bool { return len(h.Steps) == 1 && h.Steps[0].Kind == format.Checkpoint }

// restoreCheckpoint starts the index afresh from the checkpoint at the given index, if all of that is there.
func (l *loader) restoreCheckpoint(at uint64) (whole bool, err error) {
	if at == 0 {
		return false, nil
	}
	data, err := l.read(at)
	h, ok := format.ParseHeader(data, at)
	if err != nil || !ok || !isRoot(&h) {
		return false, err
	}
	root, size := h.Steps[0], recordSize(len(data))
	for _, piece := range root.Pieces {
		l.idle[piece] = 1
	}
	for _, piece := range root.Pieces {
		n, err := l.restorePiece(piece)
		if err != nil || n == 0 {
			l.index = newIndex()
			clear(l.asOf)
			return false, err
		}
		size += n
	}
	l.index.next, l.checkpoint = root.From, checkpointInfo{root.From, size}
	return true, nil
}

// restorePiece returns the size of the piece at the given index, or 0 if it is lost.
func (l *loader) restorePiece(at uint64) (size int64, err error) {
	data, err := l.read(at + 1)
	snapshots, ok := format.ParsePiece(data)
	if err != nil || !ok || data == nil {
		return 0, err
	}
	for i := range snapshots {
		l.restore(&snapshots[i])
	}
	header := format.Header{At: at, Records: 1}
	return recordSize(len(header.Encode(nil))) + recordSize(len(data)), nil
}

func (l *loader) restore(snapshot *format.Snapshot) {
	x := &l.index
	st := x.hold(snapshot.Name)
	x.delete(st)
	l.asOf[snapshot.Name] = snapshot.AsOf
	if snapshot.First == 0 {
		return
	}
	x.setExists(st, true)
	x.replace(st, snapshot.First, snapshot.Records)
	for _, v := range snapshot.Meta {
		x.setMeta(st, v.Key, value{Location: v.Location})
	}
}

// search reads the whole log for the latest checkpoint that is whole, and for any piece of a later one.
func (l *loader) search() error {
	var roots, pieces []uint64
	w := walk{loader: l, next: l.first, batch: func(h *format.Header) {
		switch {
		case isRoot(h):
			roots = append(roots, h.At)
			for _, piece := range h.Steps[0].Pieces {
				l.idle[piece] = 1
			}
		case len(h.Steps) == 0:
			pieces = append(pieces, h.At)
		}
	}}
	if err := w.run(); err != nil {
		return err
	}
	base := uint64(0)
	for _, root := range slices.Backward(roots) {
		whole, err := l.restoreCheckpoint(root)
		if err != nil {
			return err
		}
		if whole {
			base = root
			break
		}
	}
	for at, records := range l.idle {
		if records == 1 {
			pieces = append(pieces, at)
		}
	}
	slices.Sort(pieces)
	for _, piece := range slices.Compact(pieces) {
		if piece < base {
			continue
		}
		if _, err := l.restorePiece(piece); err != nil {
			return err
		}
	}
	l.checkpoint = checkpointInfo{}
	return nil
}
