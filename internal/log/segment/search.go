package segment

import (
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
)

// Search calls found with each valid header of the given epochs that starts between the cursor
// and until, wherever it lies, until found returns false. The cursor is at the header, and the
// Index of its position means nothing.
func (c *Cursor) Search(epochs format.Epochs, until format.Position, found func(format.Header) (more bool, err error)) error {
	for ; c.at.Segment <= c.view.end.segment && c.at.Before(until); c.at, c.segment = c.at.NextSegment(), nil {
		if err := c.enter(); err != nil {
			return err
		}
		for c.at.Offset+format.HeaderSize <= c.limit() && c.at.Before(until) {
			if _, err := c.bytes(format.HeaderSize); err != nil {
				return err
			}
			rest := slices.Clip(c.window[c.at.Offset-c.windowAt:])
			skip := epochs.Find(rest)
			if skip < 0 {
				c.at.Offset += int64(len(rest)-format.HeaderSize)&^(format.Align-1) + format.Align
				continue
			}
			c.at.Offset += int64(skip)
			h, ok := c.salt.ParseHeader(rest[skip:], c.at.Offset)
			if ok && int64(h.Length) <= c.limit()-c.at.Offset-format.HeaderSize && c.at.Before(until) {
				if more, err := found(h); !more || err != nil {
					return err
				}
			}
			c.at.Offset += format.Align
		}
	}
	return nil
}
