package streams

import (
	"encoding/binary"
	"errors"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

const (
	largestPiece = 1 << 20
	// tightPiece is the size of a piece that may get a file of its own, which then wastes little.
	tightPiece = 4 * smallestSegment
	// checkpointSpacing is how many times its size is appended between two checkpoints.
	checkpointSpacing = 16
)

// pieceSize is about how much the cleaner puts in one batch. Callers' batches get in between, and little of a segment's
// end is left unused.
func (s *Set) pieceSize() int64 {
	return min(s.options.SegmentSize/16, s.largestStep()+minReclaim, largestPiece)
}

// checkpointInfo describes the latest checkpoint.
type checkpointInfo struct {
	start uint64 // the log index at which replay starts; 0 if the log needs a new checkpoint before any of it goes
	size  int64
}

// checkpoint writes the index to the log, a stream at a time while batches go on. Each snapshot says
// which of those it shows. With draws it may use the reserve. The caller holds cleaner.mu.
func (s *Set) checkpoint(draws bool) error {
	c, pieceSize := &s.cleaner, s.pieceSize()
	if draws {
		pieceSize = tightPiece
	}
	s.mu.Lock()
	info, before, names := checkpointInfo{start: s.index.next}, c.sinceCheckpoint, s.index.names()
	s.mu.Unlock()
	root := format.Step{Kind: format.Checkpoint, From: info.start}
	var piece []byte
	for i, name := range names {
		piece = s.snapshot(piece, name)
		if int64(len(piece)) < pieceSize && i < len(names)-1 {
			continue
		}
		p := &pending{records: [][]byte{nil, piece}}
		// The root must fit behind the last piece.
		if err := s.queueOwn(p, draws, 256+int64(len(root.Pieces))*binary.MaxVarintLen64); err != nil {
			return err
		}
		root.Pieces, info.size, piece = append(root.Pieces, p.At), info.size+p.size, piece[:0]
	}
	p := &pending{Header: format.Header{Steps: []format.Step{root}}, records: [][]byte{nil}}
	if err := s.queueOwn(p, draws, 0); err != nil {
		return err
	}
	if err := s.await(p.At); err != nil {
		return err
	}
	anchor := format.Anchor{Version: format.Version, Latest: p.At, Previous: c.anchor.Latest}
	if err := s.log.SetMeta(format.AnchorKey, anchor.Encode()); err != nil {
		return s.noteFailure(err)
	}
	info.size += p.size
	c.checkpointed.Add(info.size)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.anchor, c.checkpoint, c.sinceCheckpoint = anchor, info, c.sinceCheckpoint-before-info.size
	return nil
}

func (s *Set) snapshot(piece []byte, name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := format.Snapshot{Name: name, AsOf: s.index.next}
	st := s.index.streams[name]
	if st != nil && st.exists {
		snapshot.First, snapshot.Records = st.first, st.records
		for key, v := range st.meta {
			snapshot.Meta = append(snapshot.Meta, format.Value{Key: key, Location: v.Location})
		}
	}
	return snapshot.Encode(piece)
}

// queueOwn queues a batch of the cleaner's. With draws, a full disk gives it a segment out of the reserve, with room
// for spare bytes more. The caller holds cleaner.mu.
func (s *Set) queueOwn(p *pending, draws bool, spare int64) error {
	s.order.Lock()
	defer s.order.Unlock()
	s.encode(p)
	err := s.queue(p)
	if !draws || !errors.Is(err, wal.ErrFull) {
		return err
	}
	if err := s.draw(p.size + spare); err != nil {
		return err
	}
	return s.queue(p)
}
