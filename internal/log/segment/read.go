package segment

import (
	"errors"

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
		if cursor.readLarge(buf) {
			return buf, nil
		}
	}
	b, err := cursor.Verify(h)
	if err != nil {
		return nil, cursor.measured(err)
	}
	copy(buf, b[format.HeaderSize:])
	return buf, nil
}

// readLarge reads the data at the cursor straight from the file into data, sparing the window.
// Giving data to the Source would move every caller's buffer to the heap.
// If it fails, Verify says why.
func (c *Cursor) readLarge(data []byte) bool {
	header, err := c.bytes(format.HeaderSize)
	if err != nil {
		return false
	}
	n, err := File{c.catalog, c.segment}.ReadAt(data, c.at.Offset+format.HeaderSize)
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
