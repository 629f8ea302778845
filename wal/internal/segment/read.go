package segment

import (
	"errors"
	"math"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// Read returns the data of a durable record of v, in buf if it fits.
func (c *Catalog) Read(v *View, record uint64, buf []byte) ([]byte, error) {
	return c.ReadAround(v, record, buf, nil)
}

// ReadAround is Read that also lends visit the intact records that it had to read, unless they are large.
func (c *Catalog) ReadAround(
	v *View, record uint64, buf []byte, visit func(index uint64, data []byte),
) ([]byte, error) {
	cursor, _ := c.cursors.Get().(*Cursor)
	if cursor == nil {
		cursor = &Cursor{catalog: c}
	}
	defer c.cursors.Put(cursor)
	h, err := cursor.Find(v, record)
	if err != nil {
		return nil, err
	}
	if buf == nil || cap(buf) < int(h.Length) {
		buf = make([]byte, h.Length)
	}
	buf = buf[:h.Length]
	if h.Length > maxWindow-format.HeaderSize &&
		c.source.InFile(Stored{c, cursor.segment}, cursor.at.Offset+format.HeaderSize+int64(h.Length)) {
		if cursor.readLarge(buf) {
			return buf, nil
		}
	}
	b, err := cursor.Verify(h)
	if err != nil {
		return nil, cursor.measured(err)
	}
	copy(buf, b[format.HeaderSize:])
	if visit != nil {
		after := cursor.at.After(h)
		if from := cursor.origin; from.Segment == cursor.at.Segment && from.Offset >= cursor.windowAt {
			cursor.visitWindow(from, 0, record, visit)
		}
		visit(record, b[format.HeaderSize:])
		cursor.visitWindow(after, h.Epoch, math.MaxUint64, visit)
	}
	return buf, nil
}

// visitWindow visits the records from at up to the index next, as far as they are intact and in the window.
// epoch is that of the record before at, or 0. One of a lower epoch was cut, and a lost write has left it.
func (c *Cursor) visitWindow(at format.Position, epoch, next uint64, visit func(index uint64, data []byte)) {
	end := c.windowAt + int64(len(c.window))
	for c.at, c.epoch = at, epoch; c.at.Index < next && c.at.Offset+format.HeaderSize <= end; {
		h, err := c.Header()
		if err != nil || !h.IsData() || c.at.Offset+format.HeaderSize+int64(h.Length) > end {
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
	if err != nil {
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
