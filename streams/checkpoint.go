package streams

import (
	"errors"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

const (
	largestPiece = 1 << 20
	// checkpointSpacing is how many times its size is appended between two checkpoints.
	checkpointSpacing = 16
)

// pieceSize is about how much the cleaner puts in one batch. Callers' batches get in between, and little of a segment's end is left unused.
func (s *Set) pieceSize() int64 {
	return min(s.options.SegmentSize/16, s.limit()/16+minReclaim, largestPiece)
}

// checkpointInfo describes the latest checkpoint.
type checkpointInfo struct {
	start, end uint64 // the log indexes at which replay starts, and that follow the checkpoint
	size       int64
}

// checkpoint writes the index to the log, a stream at a time while batches go on. Each snapshot says
// which of those it shows. The caller holds cleaner.mu.
func (s *Set) checkpoint() error {
	c := &s.cleaner
	s.mu.Lock()
	info, before := checkpointInfo{start: s.index.next}, c.sinceCheckpoint
	names := make([]string, 0, len(s.index.streams))
	for name := range s.index.streams {
		names = append(names, name)
	}
	s.mu.Unlock()
	root := format.Step{Kind: format.Checkpoint, From: info.start}
	var piece []byte
	for i, name := range names {
		if piece = s.snapshot(piece, name); int64(len(piece)) < s.pieceSize() && i < len(names)-1 {
			continue
		}
		p := &pending{records: [][]byte{nil, piece}}
		if err := s.queueOwn(p); err != nil {
			return err
		}
		root.Pieces, info.size, piece = append(root.Pieces, p.At), info.size+p.size, piece[:0]
	}
	p := &pending{Header: format.Header{Steps: []format.Step{root}}, records: [][]byte{nil}}
	if err := s.queueOwn(p); err != nil {
		return err
	}
	if err := s.await(p.At); err != nil {
		return err
	}
	anchor := format.Anchor{Version: format.Version, Latest: p.At, Previous: c.anchor.Latest}
	if err := s.log.SetMeta(format.AnchorKey, anchor.Encode()); err != nil {
		return s.noteFailure(err)
	}
	info.size, info.end = info.size+p.size, p.At+1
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
	if st := s.index.streams[name]; st != nil && st.exists {
		snapshot.First, snapshot.Records = st.first, st.records
		for key, v := range st.meta {
			snapshot.Meta = append(snapshot.Meta, format.Value{Key: key, Location: v.Location})
		}
	}
	return snapshot.Encode(piece)
}

// queueOwn queues a batch of the cleaner's, which may use the reserve. The caller holds cleaner.mu.
func (s *Set) queueOwn(p *pending) error {
	for {
		s.order.Lock()
		err := s.queue(p)
		s.order.Unlock()
		if !errors.Is(err, wal.ErrFull) || !s.cleaner.reserve.release() {
			return err
		}
	}
}
