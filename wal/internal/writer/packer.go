package writer

import (
	"runtime"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
)

const (
	// maxPackers is how many goroutines encode one group's packs.
	maxPackers = 4
	// maxStaged is the most memory that a staging area keeps for the next group.
	maxStaged = 4 * maxQueued
)

// staged is a group's records as they were given, which its leader turns into packs without the queue's lock.
type staged struct {
	table []format.PackEntry
	data  []byte
	stamp format.Stamp

	packs   []stagedPack // once they are encoded
	scratch [maxPackers]pack.Scratch
}

// stagedPack is some of them. stored is empty if they are to be stored as they are.
type stagedPack struct {
	index  uint64
	table  []format.PackEntry
	data   []byte
	stored []byte
}

// stagingAreas serve all logs, so that memory follows the commits in progress.
var stagingAreas = sync.Pool{New: func() any { return new(staged) }}

func (s *staged) release() {
	if cap(s.data) <= maxStaged {
		s.table, s.data, s.packs = s.table[:0], s.data[:0], s.packs[:0]
		stagingAreas.Put(s)
	}
}

// packedRoom returns the most that a batch can take as packs. Any two in a row hold over MaxPackData bytes, or at least
// MaxPackRecords records.
func packedRoom(size int64) int64 { return size + format.PackOverhead*(2*size/format.MaxPackData+1) }

func (s *staged) add(records [][]byte, size int64, stamp format.Stamp) {
	s.data, s.stamp = slices.Grow(s.data, int(size)), stamp
	for _, data := range records {
		s.data, s.table = append(s.data, data...), append(s.table, format.PackEntry(len(data)<<1))
	}
	s.table[len(s.table)-1] |= 1
}

// split divides the records, of which the first has the given index, among packs.
func (s *staged) split(index uint64) {
	for table, data := s.table, s.data; len(table) > 0; {
		n, size := 1, table[0].Length()
		for n < min(len(table), format.MaxPackRecords) && size+table[n].Length() <= format.MaxPackData {
			n, size = n+1, size+table[n].Length()
		}
		s.packs = slices.Grow(s.packs, 1)[:len(s.packs)+1] // which brings back an earlier group's memory
		p := &s.packs[len(s.packs)-1]
		p.index, p.table, p.data = index, table[:n], data[:size]
		index, table, data = index+uint64(n), table[n:], data[size:]
	}
}

// encode compresses and encrypts the records, unless that has been done.
func (s *staged) encode(codec *pack.Codec, at pack.Place) {
	if len(s.packs) > 0 {
		return
	}
	s.split(at.Index)
	at.Stamp = s.stamp
	if len(s.packs) < 4 {
		s.encodeEvery(codec, at, 0, 1)
	} else {
		s.encodeInParallel(codec, at)
	}
}

func (s *staged) encodeInParallel(codec *pack.Codec, at pack.Place) {
	var others sync.WaitGroup
	packers := min(runtime.GOMAXPROCS(0), maxPackers)
	for i := 1; i < packers; i++ {
		others.Go(func() { s.encodeEvery(codec, at, i, packers) })
	}
	s.encodeEvery(codec, at, 0, packers)
	others.Wait()
}

func (s *staged) encodeEvery(codec *pack.Codec, at pack.Place, first, step int) {
	for i := first; i < len(s.packs); i += step {
		p := &s.packs[i]
		at.Index = p.index
		p.stored = codec.Encode(p.stored, &s.scratch[first], at, p.table, p.data)
	}
}

// size returns the most that the encoded records take.
func (s *staged) size() (size int64) {
	for _, p := range s.packs {
		if len(p.stored) == 0 {
			size += int64(format.LogicalSize(p.table))
		} else {
			size += format.RecordSize(format.TallySize + len(p.stored))
		}
	}
	return size
}

// place adds the encoded records to buf, as one commit. The last one gets the flags last.
func (s *staged) place(e *format.Encoder, buf []byte, last format.Flags) []byte {
	first := e.Next.Index
	e.Stamp, e.ForDevice = s.stamp, last&format.Padded == 0
	for i, p := range s.packs {
		var flags format.Flags
		if i == len(s.packs)-1 {
			flags = last
		}
		if len(p.stored) > 0 {
			buf = e.AppendPack(buf, first, p.table, p.stored, flags|p.table[len(p.table)-1].Flags())
			continue
		}
		for j, entry := range p.table {
			own := entry.Flags()
			if j == len(p.table)-1 {
				own |= flags
			}
			buf, p.data = e.AppendPack(buf, first, nil, p.data[:entry.Length()], own), p.data[entry.Length():]
		}
	}
	return buf
}
