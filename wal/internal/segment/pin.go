package segment

import (
	"os"

	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Snapshot is a log at one time.
type Snapshot struct {
	Dir    *vfs.Dir
	State  *format.Control
	End    format.Position
	Source Source
}

// EndsAt reports whether a walk that has passed the Snapshot's last record at p has missed none.
func (s Snapshot) EndsAt(p format.Position) bool {
	inGap := s.State.EndsInGap(s.End) && s.State.Gap.Index <= p.Index && p.Index < s.End.Index
	return p.SamePlace(s.End) && (p.Index == s.End.Index || inGap)
}

// Pin keeps one segment of a Snapshot readable, by a shared lock that works across processes: the
// writer may unlink the file, but does not recycle it. A pin only spares its holder from starting
// again. What is read through it can still be overwritten, after TruncateBack or if the writer
// got there first, and then fails its checks.
type Pin struct {
	Header format.SegmentHeader
	// Live is where the segment's records start, and where they end at the latest.
	Live vfs.Span

	catalog *Catalog // of this segment alone, so that its descriptor is never evicted
	file    *vfs.File
	sealed  bool
}

// Pin pins one of the Snapshot's segments.
func (s Snapshot) Pin(sequence uint64) (*Pin, error) {
	state, end := *s.State, s.End
	if sequence > state.First.Segment {
		state.First = format.Position{Segment: sequence, Offset: format.DataStart}
	}
	p := &Pin{sealed: sequence < end.Segment}
	source := s.Source
	if p.sealed {
		end, source = format.Position{Segment: sequence, Offset: format.UnknownEnd}, Files
	}
	p.catalog = NewCatalog(s.Dir, &state, end, source)
	p.catalog.pinned = true
	h, err := p.catalog.handle(p.catalog.View().segment(sequence))
	if err != nil {
		return nil, err
	}
	_, _ = h.file.TryLock(false)
	p.file, p.Header, p.Live = h.file, h.header, vfs.Span{Start: state.First.Offset, End: min(end.Offset, h.dataEnd)}
	if p.Live.Start > p.Live.End {
		p.Close()
		return nil, &format.Damage{Path: h.file.Name(), Offset: p.Live.Start, Reason: "segment ends early"}
	}
	return p, nil
}

// Close releases the pin.
func (p *Pin) Close() { p.catalog.Close() }

// directSource is the Source of one Cursor's walk over one segment.
type directSource struct{ reader *pagecache.Reader }

func (s directSource) ReadAt(_ Stored, p []byte, offset int64) (int, error) {
	return s.reader.Read(p, offset)
}

func (directSource) InFile(Stored, int64) bool { return true }

// openDirect returns nil unless there is a block, and the segment's name still leads to it and takes direct I/O.
func (p *Pin) openDirect(block []byte) *vfs.File {
	if block == nil {
		return nil
	}
	direct, err := p.catalog.dir.Open(p.file.Name(), os.O_RDONLY|vfs.Direct, 0)
	if err != nil {
		return nil
	}
	_, err = direct.ReadAt(block[:pagecache.Page], 0)
	header, _ := format.ParseSegmentHeader(block)
	if err != nil || header != p.Header || p.lostName() {
		_ = direct.Close() // only read
		return nil
	}
	return direct
}

// lostName reports whether another file may have the segment's name, as the copy that a purge makes has its header too.
func (p *Pin) lostName() bool {
	info, err := p.file.Stat()
	return err != nil || p.catalog.dir.Replaced(p.file.Name(), info)
}

// Pinned reports whether the segment at path has a Pin.
func (c *Catalog) Pinned(path string) (held bool) {
	c.dir.WithFile(path, os.O_WRONLY, func(f *vfs.File) {
		free, err := f.TryLock(true)
		held = !free && err == nil
	})
	return held
}

// ScanResult is what a walk over one segment has passed. Its logical offsets count from its own start until
// Follow has placed it.
type ScanResult struct {
	Header                format.SegmentHeader
	Start, End            format.Position // End is in the next segment, if this one is sealed
	FirstEpoch, LastEpoch uint64          // 0 if it passed nothing

	EndsInData bool // the last that it passed is a record, and not a seal or a gap

	first format.Header
	path  string
	index *format.Index // nil unless the segment is sealed
}

// Visit is lent a stored record, seal or gap, with its header.
type Visit func(stored []byte, at format.Position) error

// Walk checksums the segment's live records and its seal, and gives each, with its header, to visit.
// With a block, which suits direct I/O, it leaves the page cache as it was.
func (p *Pin) Walk(block []byte, visit Visit) (*ScanResult, error) {
	v := p.catalog.View()
	s := &ScanResult{Start: v.State.First, Header: p.Header, path: p.catalog.Path(p.Header.Sequence)}
	s.Start.Logical = 0
	c := p.catalog.Cursor(v, s.Start, CursorOptions{DropBehind: block != nil, Brief: true})
	c.reach, c.walked = maxWindow, true
	defer c.Close()
	if p.sealed {
		s.index = format.NewIndex(p.Header.Size)
		if direct := p.openDirect(block); direct != nil {
			defer direct.Close() //nolint:errcheck // only read
			c.direct = directSource{&pagecache.Reader{Cached: p.file, Direct: direct, End: p.Live.End, Block: block}}
		}
	}
	if s.Start.Index == 0 && p.Live.Start < p.Live.End {
		// Follow checks the first record's claim.
		b, err := c.Bytes(format.HeaderSize)
		if err != nil {
			return nil, err
		}
		if h, ok := c.salt.ParseHeader(b, c.at.Offset); ok {
			s.Start.Index, c.at.Index = h.Index, h.Index
		}
	}
	for c.at.Segment == p.Header.Sequence && (p.sealed || c.at.Offset < v.End().Offset) {
		at := c.at
		h, record, err := c.Step()
		if err == nil {
			err = visit(record, at)
		}
		if err != nil {
			return nil, err
		}
		if p.sealed && (h.IsData() || h.Flags&format.Seal != 0 && len(s.index.Entries()) == 0) {
			s.index.Note(at)
		}
		if s.FirstEpoch == 0 {
			s.FirstEpoch, s.first = h.Epoch, h
		}
		s.LastEpoch, s.EndsInData = h.Epoch, h.IsData()
	}
	s.End = c.at
	return s, nil
}

// Follow checks that s goes on from the end of the one before it, whose last epoch is given.
func (s *ScanResult) Follow(at format.Position, epoch uint64) error {
	if s.FirstEpoch == 0 {
		s.Start.Index, s.End.Index = at.Index, at.Index
	}
	if s.first.Follows(at.Index) {
		s.Start.Index = at.Index
	}
	s.Rebase(at.Logical)
	if s.Start != at || s.FirstEpoch != 0 && s.FirstEpoch < epoch {
		return s.Misplaced(at)
	}
	return nil
}

// Rebase makes the logical offsets count from the given one.
func (s *ScanResult) Rebase(logical uint64) {
	s.Start.Logical, s.End.Logical = logical, logical+s.End.Logical-s.Start.Logical
}

// Misplaced returns the damage of a segment whose valid records are not those that belong at a position.
func (s *ScanResult) Misplaced(at format.Position) error {
	return &format.Damage{Path: s.path, Offset: at.Offset, Index: at.Index, Reason: "records are out of place"}
}

// Trailer returns the bytes that end the segment, none unless it is sealed, with their offset, and forgets them.
// They come from the walk: the file's own may be damaged, or newer than the records that were read.
func (s *ScanResult) Trailer() (b []byte, offset int64) {
	if s.index != nil {
		trailer := s.index.Trailer()
		trailer.BaseLogical = s.Start.Logical
		b, s.index = s.Header.Salt.EncodeTrailer(trailer), nil
	}
	return b, s.Header.Size - int64(len(b))
}

// StoreTrailer durably gives a segment of the log in dir the Trailer.
func (s *ScanResult) StoreTrailer(dir *vfs.Dir) error {
	b, offset := s.Trailer()
	return store.PatchAt(dir, s.path, b, offset)
}

// Walk is that of a Pin which is held meanwhile.
func (s Snapshot) Walk(sequence uint64, block []byte, visit Visit) (*ScanResult, error) {
	pin, err := s.Pin(sequence)
	if err != nil {
		return nil, err
	}
	defer pin.Close()
	return pin.Walk(block, visit)
}

// Scan is Walk through the page cache, for its result alone.
func (s Snapshot) Scan(sequence uint64) (*ScanResult, error) {
	return s.Walk(sequence, nil, func([]byte, format.Position) error { return nil })
}
