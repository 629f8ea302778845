package segment

import (
	"errors"
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
)

// Read returns the data of a durable record of v, in buf if it fits.
func (c *Catalog) Read(v *View, record uint64, buf []byte) ([]byte, error) {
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
	if h.Length > maxWindow-format.HeaderSize && c.source.InFile(File{c, cursor.segment}, cursor.at.Offset+format.HeaderSize+int64(h.Length)) {
		return buf, cursor.readLarge(buf)
	}
	b, err := cursor.Verify(h)
	if err != nil {
		return nil, err
	}
	copy(buf, b[format.HeaderSize:])
	return buf, nil
}

// readLarge reads the data at the cursor straight from the file into data, sparing the window.
// Giving data to the Source would move every caller's buffer to the heap.
func (c *Cursor) readLarge(data []byte) error {
	header, err := c.bytes(format.HeaderSize)
	if err != nil {
		return err
	}
	n, err := File{c.catalog, c.segment}.ReadAt(data, c.at.Offset+format.HeaderSize)
	if err != nil {
		return c.placed(err)
	}
	if n < len(data) || !c.salt.IntactParts(header, data, c.at.Offset) {
		return c.Damage("checksum mismatch")
	}
	return nil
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

// Find returns the position and header of a durable record of v.
func (c *Catalog) Find(v *View, record uint64) (format.Position, format.Header, error) {
	cursor := Cursor{catalog: c}
	h, err := cursor.Find(v, record)
	return cursor.at, h, err
}

// Search calls found with each valid header of the current epoch from the cursor to the end of
// its View, wherever it lies, until found returns false. The cursor is at the header, and the
// Index of its position means nothing.
func (c *Cursor) Search(found func(format.Header) (more bool, err error)) error {
	for ; c.at.Segment <= c.view.end.segment; c.at, c.segment = c.at.NextSegment(), nil {
		if err := c.enter(); err != nil {
			return err
		}
		for c.at.Offset+format.HeaderSize <= c.limit() {
			if _, err := c.bytes(format.HeaderSize); err != nil {
				return err
			}
			rest := slices.Clip(c.window[c.at.Offset-c.windowAt:])
			skip := format.FindEpoch(rest, c.view.State.Epoch)
			if skip < 0 {
				c.at.Offset += int64(len(rest)-format.HeaderSize)&^(format.Align-1) + format.Align
				continue
			}
			c.at.Offset += int64(skip)
			h, ok := c.salt.ParseHeader(rest[skip:], c.at.Offset)
			if ok && int64(h.Length) <= c.limit()-c.at.Offset-format.HeaderSize {
				if more, err := found(h); !more || err != nil {
					return err
				}
			}
			c.at.Offset += format.Align
		}
	}
	return nil
}
