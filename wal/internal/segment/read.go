package segment

import (
	"errors"
	"math"

	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// nearby is how many small records a read passes over, rather than seeking past them.
	nearby = 16
	// streaming is how many reads in a row make a replay.
	streaming = 3
)

// Read returns the data of a durable record of v, in buf if it fits.
func (c *Catalog) Read(v *View, record uint64, buf []byte) ([]byte, error) {
	return c.ReadAround(v, record, buf, nil)
}

// takeCursor returns one for a Read. It is usually where this goroutine's last Read left it, with the bytes that
// follow, so consecutive reads cost what an iterator's do. The collector takes those of a log that is idle.
func (c *Catalog) takeCursor() *Cursor {
	if cursor, ok := c.cursors.Get().(*Cursor); ok {
		return cursor
	}
	return &Cursor{catalog: c}
}

// Replaying reports whether the latest reads were consecutive.
func (c *Catalog) Replaying() bool { return c.replaying.Load() }

// ReadFetched is Read for a record that earlier reads have already fetched. It makes no system call.
func (c *Catalog) ReadFetched(v *View, record uint64, buf []byte) (data []byte, ok bool) {
	cursor := c.takeCursor()
	if cursor.follows(v, record) && cursor.streak >= streaming {
		data = cursor.copyFetched(record, buf)
	}
	c.cursors.Put(cursor)
	if data == nil {
		c.replaying.Store(false)
	}
	return data, data != nil
}

// follows reports whether the cursor has been left a little before a record of v, and moves it into v.
func (c *Cursor) follows(v *View, record uint64) bool {
	if c.streak == 0 || c.view.State.Epoch != v.State.Epoch || c.at.Before(v.State.First) || record < c.at.Index {
		return false
	}
	c.view = v
	return record == c.at.Index || record-c.at.Index <= nearby && c.lastLength <= minWindow/8
}

// holds reports whether the window has all of the record h at the cursor.
func (c *Cursor) holds(h format.Header) bool {
	return c.at.Offset+format.HeaderSize+int64(h.Length) <= c.windowAt+int64(len(c.window))
}

// skipTo moves to a record within the window, and returns its header. It checks only that one in full, which is
// enough: a header is valid at one offset alone. If anything is out of the ordinary, the cursor stays.
func (c *Cursor) skipTo(record uint64) (h format.Header, ok bool) {
	at, epoch := c.at, c.epoch
	for c.segment != nil && at.Offset >= c.windowAt {
		from := at.Offset - c.windowAt
		if from+format.HeaderSize > int64(len(c.window)) {
			break
		}
		h = format.DecodeHeader(c.window[from:])
		if at.Index == record && isPlain(h) {
			old, oldEpoch := c.at, c.epoch
			c.at, c.epoch = at, epoch
			h, err := c.Header()
			if err != nil || c.sealed {
				c.at, c.epoch = old, oldEpoch
				break
			}
			return h, true
		}
		if h.Index != at.Index || h.Epoch < epoch || !isPlain(h) || h.Length > maxWindow {
			break
		}
		at, epoch = at.After(h), h.Epoch
	}
	return h, false
}

func isPlain(h format.Header) bool { return h.Flags&(format.Seal|format.Gap|format.Pack) == 0 }

// copyFetched is copyOut for a record a little ahead that the cursor already has. For any other it returns nil.
func (c *Cursor) copyFetched(record uint64, buf []byte) []byte {
	if record != c.at.Index {
		c.skipTo(record) // which saves checksumming those in between
	}
	for c.at.Index <= record {
		data, epoch := c.nextFetched()
		if epoch == 0 {
			break
		}
		if c.at.Index > record {
			return c.copyOut(data, buf)
		}
	}
	return nil
}

// copyOut ends a Read: it copies data, into buf if it fits.
func (c *Cursor) copyOut(data, buf []byte) []byte {
	c.streak, c.lastLength = c.streak+1, uint32(len(data))
	if buf != nil && cap(buf) >= len(data) {
		return append(buf[:0], data...)
	}
	owned := make([]byte, len(data))
	copy(owned, data)
	return owned
}

// visitPack visits the other records of the open pack.
func (c *Cursor) visitPack(record uint64, visit func(index uint64, data []byte)) {
	for p, n := c.pack, c.pack.layout.From; n < int(p.header.Count); n++ {
		if index := p.index + uint64(n); index != record {
			visit(index, p.record(n))
		}
	}
}

// ReadAround is Read that also lends visit the intact records that it had to read, unless they are large or the
// reads are consecutive.
func (c *Catalog) ReadAround(v *View, record uint64, buf []byte, visit func(uint64, []byte)) ([]byte, error) {
	cursor := c.takeCursor()
	defer c.cursors.Put(cursor)
	h, err := format.Header{}, ErrNotFound
	if cursor.follows(v, record) {
		h, err = cursor.walkTo(record, true)
	}
	if err == nil {
		visit = nil
	} else {
		cursor.streak = 0
		h, err = cursor.Find(v, record)
	}
	if err != nil {
		return nil, err
	}
	if cursor.streak+1 >= streaming && !c.Replaying() {
		c.replaying.Store(true)
	}
	if h.Length > maxWindow-format.HeaderSize && isPlain(h) && !cursor.sealed {
		if buf == nil || cap(buf) < int(h.Length) {
			buf = make([]byte, h.Length)
		}
		if cursor.readLarge(buf[:h.Length]) {
			cursor.streak = 0
			return buf[:h.Length], nil
		}
	}
	data, err := cursor.take(h)
	if err != nil {
		cursor.streak = 0
		return nil, cursor.measured(err)
	}
	owned := cursor.copyOut(data, buf)
	if visit != nil {
		visit(record, data)
	}
	if visit != nil && isPlain(h) {
		cursor.visitWindow(record, visit)
	} else if visit != nil {
		cursor.visitPack(record, visit)
	}
	return owned, nil
}

// visitWindow visits the records in the window, as far as they are intact, and leaves the cursor after them. It has
// just passed the given one.
func (c *Cursor) visitWindow(record uint64, visit func(index uint64, data []byte)) {
	after, epoch := c.at, c.epoch
	if from := c.origin; from.Segment == after.Segment && from.Offset >= c.windowAt {
		c.at, c.epoch = from, 0
		c.visitUpTo(record, visit)
	}
	// One of a lower epoch than the record's was cut, and a lost write has left it.
	c.at, c.epoch = after, epoch
	c.visitUpTo(math.MaxUint64, visit)
}

func (c *Cursor) visitUpTo(next uint64, visit func(index uint64, data []byte)) {
	for c.at.Index < next {
		h, ok := c.skipTo(c.at.Index)
		if !ok || !c.holds(h) {
			return
		}
		b, err := c.Verify(h)
		if err != nil {
			return
		}
		visit(h.Index, b[format.HeaderSize:])
		c.Pass(h)
	}
}

// readLarge reads the data at the cursor straight from the file into data, sparing the window.
// Giving data to the Source would move every caller's buffer to the heap.
// If it fails, Verify says why.
func (c *Cursor) readLarge(data []byte) bool {
	header, err := c.Bytes(format.HeaderSize)
	end := c.at.Offset + format.HeaderSize + int64(len(data))
	if err != nil || !c.catalog.source.InFile(Stored{c.catalog, c.segment}, end) {
		return false
	}
	n, err := Stored{c.catalog, c.segment}.ReadAt(data, c.at.Offset+format.HeaderSize)
	return err == nil && n == len(data) && c.salt.IntactParts(header, data, c.at.Offset)
}

// placed names the cursor's record in damage that concerns its whole segment.
func (c *Cursor) placed(err error) error {
	if err == nil {
		return nil
	}
	var damage *format.Damage
	if errors.As(err, &damage) && damage.Index == 0 {
		damage.Index = c.at.Index
	}
	return err
}
