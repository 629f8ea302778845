package segment

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	minWindow = 8 << 10
	maxWindow = 256 << 10
	readAhead = 4 << 20

	// unwritten is the epoch of the gap at a log's end, which only the control file holds.
	unwritten = 0
)

// Cursor walks a log's records. It owns a copy of the bytes that it returns, and no descriptor.
type Cursor struct {
	catalog *Catalog
	view    *View
	at      format.Position
	origin  format.Position // where it was last moved to
	epoch   uint64          // of the last record passed
	adrift  bool            // it has passed records that were dropped under it, so at.Logical is too low

	segment *segment // at.Segment's, or nil until entered
	salt    format.Salt
	dataEnd int64
	sealed  bool      // all that is read must be encrypted
	pack    *openPack // nil until it meets one

	window   []byte // the segment's bytes from windowAt on, all of them durable when read
	windowAt int64
	badPage  error // why the window stops short, if the medium cannot read what follows it
	reach    int64 // how much the next read asks for
	reads    uint64
	walked   bool  // it has read since it was moved
	fetched  int64 // how far the kernel has been asked to read ahead

	streak     int    // how many Reads in a row it has served
	lastLength uint32 // of the last of those

	checksTail bool // Find checksums what it passes in the last segment
	strict     bool // it stops at any damage, and does not look for its extent

	options CursorOptions
	pages   pagecache.DropBehind
	tracked *segment // whose pages those are
	direct  Source   // if set, it reads past the page cache
}

// CursorOptions say how a Cursor reads.
type CursorOptions struct {
	// DropBehind drops the pages that the cursor brings into the page cache, from its sixth read
	// on: a short walk is no threat to the cache, and is likely to be repeated. It needs Close.
	DropBehind bool
	// Brief borrows the cursor's memory until Close.
	Brief bool
}

// Cursor returns a Cursor at a known position of v.
func (c *Catalog) Cursor(v *View, at format.Position, options CursorOptions) *Cursor {
	cursor := &Cursor{catalog: c, options: options}
	cursor.MoveTo(v, at)
	return cursor
}

// MoveTo puts the cursor at a known position of v.
func (c *Cursor) MoveTo(v *View, at format.Position) {
	c.view, c.at, c.origin, c.epoch, c.segment, c.reach, c.walked = v, at, at, 0, nil, minWindow, false
	c.adrift = false
}

// Renew lets the cursor go on in a later View of the same epoch that still has its next record.
func (c *Cursor) Renew(v *View) {
	c.view = v
	if c.at.Before(v.State.First) {
		c.at, c.segment = v.State.First, nil
	}
}

// View returns the View that the cursor is in.
func (c *Cursor) View() *View { return c.view }

// Position returns the position of the next record or seal.
func (c *Cursor) Position() format.Position { return c.at }

// RaiseLogical corrects the cursor's logical offset, which is too low once it has passed lost records.
func (c *Cursor) RaiseLogical(logical uint64) { c.at.Logical = max(c.at.Logical, logical) }

// Reads counts the times that the cursor has read a file.
func (c *Cursor) Reads() uint64 { return c.reads }

// Header returns the header at the cursor, which may be a seal's or a gap's. It is valid, though its data
// may not be. One that is valid and does not belong there is returned with the error.
func (c *Cursor) Header() (format.Header, error) {
	if c.at.SamePlace(c.view.State.Gap) {
		if end := c.view.End().Position(); c.view.State.EndsInGap(end) && c.at.Index < end.Index {
			return format.GapHeader(format.Range{First: c.at.Index, Next: end.Index}, 0, unwritten), nil
		}
	}
	b, err := c.Bytes(format.HeaderSize)
	if err != nil {
		return format.Header{}, err
	}
	h, ok := c.salt.ParseHeader(b, c.at.Offset)
	if !ok {
		return format.Header{}, c.Damage("bad record header")
	}
	within := false
	if h.Flags&format.Pack != 0 {
		if err := c.tally(&h); err != nil {
			return format.Header{}, err
		}
		// A pack of a later epoch that overlaps the one before shows that the tally of that one was never lowered.
		within = c.at.Index > h.Index && c.at.Index-h.Index < h.Records() && (c.epoch == 0 || c.epoch == h.Epoch)
	}
	switch {
	case !within && !h.Follows(c.at.Index):
		return h, c.Damage(fmt.Sprintf("record %d is out of place", h.Index))
	case h.Epoch < c.epoch || !c.view.admits(h.Epoch, c.at):
		return h, c.Damage(fmt.Sprintf("record of epoch %d is out of place", h.Epoch))
	case int64(h.Length) > c.limit()-c.at.Offset-format.HeaderSize:
		return h, c.Damage("record runs past the end")
	case within:
		return c.inside(h)
	case h.Flags&(format.Pack|format.Gap|format.Seal) == 0 && c.view.State.Owner.Key != 0:
		return h, c.Damage("record is not encrypted")
	}
	return h, nil
}

// Verify returns the header and data of the record h at the cursor, checksummed. They are valid
// until the cursor reads again.
func (c *Cursor) Verify(h format.Header) ([]byte, error) {
	if h.Epoch == unwritten {
		return nil, nil
	}
	b, err := c.Bytes(format.HeaderSize + h.DataLength())
	if err != nil {
		return nil, err
	}
	if !c.salt.Intact(b, c.at.Offset) {
		return nil, c.Damage("checksum mismatch")
	}
	if trim := c.view.State.Trim; h.Flags&format.Pack != 0 && trim.Applies(c.at, h.Epoch) {
		copy(b[format.HeaderSize:], c.salt.Tally(c.at.Offset, whole(h), trim.Tally())) // so that a copy has it
	}
	return b, nil
}

// Pass moves the cursor past the record, seal or gap h.
func (c *Cursor) Pass(h format.Header) {
	if h.Epoch == unwritten {
		c.at.Index = h.Index
		return
	}
	c.at, c.epoch = c.at.After(h), h.Epoch
	if h.Flags&format.Seal != 0 {
		c.segment = nil
	}
}

// Step moves past the record, seal or gap at the cursor, and returns its header and its checksummed bytes, which are
// valid until the cursor reads again. After an error the cursor is where it was.
func (c *Cursor) Step() (format.Header, []byte, error) {
	h, err := c.Header()
	if err != nil {
		return h, nil, err
	}
	stored, err := c.Verify(h)
	if err == nil {
		c.Pass(h)
	}
	return h, stored, err
}

// Skip is Step that reads only the header.
func (c *Cursor) Skip() (format.Header, error) {
	h, err := c.Header()
	if err == nil {
		c.Pass(h)
	}
	return h, err
}

// limit returns the offset at which the current segment's durable bytes end.
func (c *Cursor) limit() int64 {
	if c.at.Segment == c.view.end.segment {
		return min(c.dataEnd, c.view.End().Offset)
	}
	return c.dataEnd
}

// Bytes returns the n bytes at the cursor, unchecked. They are valid until the cursor reads again.
func (c *Cursor) Bytes(n int64) ([]byte, error) {
	if from := c.at.Offset - c.windowAt; c.segment != nil && from >= 0 && from+n <= int64(len(c.window)) {
		return c.window[from : from+n], nil
	}
	if err := c.fill(n); err != nil {
		return nil, err
	}
	switch {
	case int64(len(c.window)) >= n:
		return c.window[:n], nil
	case c.badPage != nil:
		return nil, c.placed(Unreadable(c.catalog.Path(c.at.Segment), c.at.Offset, c.badPage))
	}
	return nil, c.Damage("segment ends early")
}

// fill starts the window at the cursor, with at least n bytes if the segment has them.
func (c *Cursor) fill(n int64) error {
	if err := c.enter(); err != nil {
		return err
	}
	n = max(0, min(max(n, c.reach), c.limit()-c.at.Offset))
	if n > math.MaxInt {
		return c.Damage("record is too large for this platform")
	}
	if size := int64(cap(c.window)); size < n || size > 4*max(n, maxWindow) {
		c.allocate(n)
	}
	if c.reach == maxWindow && c.walked && c.direct == nil {
		c.track(n)
		c.prefetch()
	}
	c.reach, c.walked = min(2*c.reach, maxWindow), true
	c.reads++
	got, err := vfs.ReadFunc(c.read).UpToBadPage(c.window[:n], c.at.Offset)
	c.window, c.windowAt, c.badPage = c.window[:got], c.at.Offset, nil
	if vfs.IsUnreadable(err) && !errors.Is(err, format.ErrCorrupt) {
		c.badPage, c.reach = err, minWindow
		return nil
	}
	return c.placed(err)
}

// windows holds the memory of Brief cursors.
var windows = sync.Pool{New: func() any { return new([maxWindow]byte) }}

func (c *Cursor) allocate(n int64) {
	if c.options.Brief && n <= maxWindow {
		c.window = windows.Get().(*[maxWindow]byte)[:]
	} else {
		c.window = make([]byte, max(n, minWindow))
	}
}

// Close ends what the cursor's options began.
func (c *Cursor) Close() {
	c.stopDropping()
	if c.options.Brief && cap(c.window) == maxWindow {
		windows.Put((*[maxWindow]byte)(c.window[:maxWindow]))
		c.window = nil
	}
}

func (c *Cursor) read(p []byte, offset int64) (int, error) {
	source := c.direct
	if source == nil {
		source = c.catalog.source
	}
	return source.ReadAt(Stored{c.catalog, c.segment}, p, offset)
}

// prefetch keeps the device working ahead of a long walk.
func (c *Cursor) prefetch() {
	from, to := max(c.fetched, c.at.Offset), min(c.at.Offset+readAhead, c.limit())
	if to-from < readAhead/4 {
		return
	}
	if h := c.segment.open.Load(); h != nil {
		_ = h.file.Prefetch(from, to-from) // only a hint
	}
	c.fetched = to
}

func (c *Cursor) enter() error {
	if c.segment != nil {
		return nil
	}
	s := c.view.segment(c.at.Segment)
	if s == nil {
		return c.Damage("log leads to a segment outside its range")
	}
	h, err := c.catalog.handle(s)
	if err != nil {
		return c.placed(err)
	}
	c.segment, c.salt, c.dataEnd, c.window, c.fetched = s, h.header.Salt, h.dataEnd, c.window[:0], 0
	c.sealed = c.view.State.Owner.Key != 0 || c.catalog.Codec.Key() != 0
	return nil
}

// Damage returns the error of a fault at the cursor.
func (c *Cursor) Damage(reason string) error {
	return &format.Damage{Path: c.catalog.Path(c.at.Segment), Offset: c.at.Offset, Index: c.at.Index, Reason: reason}
}
