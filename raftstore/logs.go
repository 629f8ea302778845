package raftstore

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/wal"
)

// FirstIndex returns the index of the first entry, or 0 if there is none.
func (s *Store) FirstIndex() (first uint64, err error) {
	err = s.read(func(log *wal.Log) error {
		first, _, err = s.ends(log)
		return err
	})
	return first, err
}

// LastIndex returns the index of the last entry, or 0 if there is none.
func (s *Store) LastIndex() (last uint64, err error) {
	err = s.read(func(log *wal.Log) error {
		_, last, err = s.ends(log)
		return err
	})
	return last, err
}

// ends leaves out a gap at either end, which a crash or a deletion can leave there.
func (s *Store) ends(log *wal.Log) (first, last uint64, err error) {
	for {
		first, next := log.Bounds()
		if refused := s.refused.Load(); refused != 0 {
			next = min(next, refused)
		}
		if first >= next {
			return 0, 0, nil
		}
		_, first, frontErr := nearestEntries(log, first)
		last, _, backErr := nearestEntries(log, next-1)
		switch err := errors.Join(frontErr, backErr); {
		case errors.Is(err, wal.ErrNotFound): // a deletion came in between
		case err != nil || first > last:
			return 0, 0, err
		default:
			return first, last, nil
		}
	}
}

// nearestEntries returns the indexes on either side of the gap that index is in, or else index twice. A damaged entry is an entry.
func nearestEntries(log *wal.Log, index uint64) (below, above uint64, err error) {
	var gap *wal.GapError
	if _, err = log.Read(index); errors.As(err, &gap) {
		return gap.First - 1, gap.Next, nil
	}
	if errors.Is(err, wal.ErrCorrupt) {
		err = nil
	}
	return index, index, err
}

// GetLog sets every field of entry, which owns its bytes, or returns raft.ErrLogNotFound. So it
// does for an index in a gap, for which a leader then sends a snapshot.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	return s.withLog(func(log *wal.Log) error {
		record, err := log.Read(index)
		if refused := s.refused.Load(); refused != 0 && index >= refused || errors.Is(err, wal.ErrNotFound) || errors.Is(err, wal.ErrGap) {
			return raft.ErrLogNotFound // which raft compares with ==
		}
		if err != nil {
			return err
		}
		return decode(index, record, entry)
	})
}

// StoreLog is StoreLogs for one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores all of the entries in one commit, or none. Their indexes must be consecutive,
// and above the last entry's.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return s.read(func(*wal.Log) error { return nil })
	}
	if err := checkEntries(entries, s.options.MaxRecordSize); err != nil {
		return err
	}
	return s.change(func(log *wal.Log) error {
		s.appending.Lock()
		defer s.appending.Unlock()
		if err := s.continueAt(log, entries[0].Index); err != nil {
			return err
		}
		defer s.batch.reset()
		_, err := log.Append(s.batch.encode(entries, s.staged.Load())...)
		if errors.Is(err, wal.ErrFailed) {
			s.refused.CompareAndSwap(0, entries[0].Index)
		}
		return err
	})
}

func checkEntries(entries []*raft.Log, maxSize int) error {
	var size int64
	for i, entry := range entries {
		switch {
		case entry == nil:
			return invalid("entry %d of the call is nil", i)
		case entry.Index == 0 || entry.Index > maxIndex:
			return invalid("index %d is not between 1 and %d", entry.Index, uint64(maxIndex))
		case i > 0 && entry.Index != entries[i-1].Index+1:
			return invalid("entry %d comes after %d in one call", entry.Index, entries[i-1].Index)
		case encodedSize(entry) > int64(maxSize):
			return fmt.Errorf("raftstore: entry %d, of %d bytes, is %w: MaxRecordSize is %d", entry.Index, encodedSize(entry), wal.ErrTooLarge, maxSize)
		}
		size += encodedSize(entry)
		if size > wal.MaxBatchSize { // checked before the entries are copied
			return fmt.Errorf("raftstore: entries of over 1.5 GiB in one call are %w", wal.ErrTooLarge)
		}
	}
	return nil
}

// continueAt makes index the log's next, if no entry is in the way.
func (s *Store) continueAt(log *wal.Log, index uint64) error {
	if _, next := log.Bounds(); next == index {
		return nil
	}
	s.trimming.Lock()
	defer s.trimming.Unlock()
	_, last, err := s.ends(log)
	_, next := log.Bounds()
	switch {
	case err != nil:
		return err
	case last == 0:
		return s.cut(log.Reset, index)
	case index <= last:
		return invalid("entry %d would overwrite the store's, which go up to %d; delete those first", index, last)
	case index < next:
		return s.cut(log.TruncateBack, index) // which shortens the gap at the end
	}
	return log.Skip(index)
}

// DeleteRange deletes the entries from low to high, inclusive, which must reach one end of the
// store or both. Indexes that it does not have are ignored.
func (s *Store) DeleteRange(low, high uint64) error {
	return s.change(func(log *wal.Log) error {
		if done, err := s.deleteRange(log, low, high, false); done {
			return err
		}
		s.appending.Lock()
		defer s.appending.Unlock()
		_, err := s.deleteRange(log, low, high, true)
		return err
	})
}

func (s *Store) deleteRange(log *wal.Log, low, high uint64, appendsHeld bool) (done bool, err error) {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	first, last, err := s.ends(log)
	low, high = max(low, first), min(high, last)
	switch {
	case err != nil || last == 0 || low > high:
		return true, err
	case low == first:
		return true, log.TruncateFront(high + 1)
	case !appendsHeld:
		return false, nil
	case high == last:
		return true, s.cut(log.TruncateBack, low)
	}
	if _, above, err := nearestEntries(log, low); err != nil || above > high {
		return true, err
	}
	return true, invalid("deleting %d to %d would leave entries on both sides, from %d and up to %d", low, high, first, last)
}
