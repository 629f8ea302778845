package segment

import (
	"cmp"
	"errors"
	"sort"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// Search calls found with each valid header of the given epochs that starts between the cursor
// and until, wherever it lies, until found returns false. The cursor is at the header, and the
// Index of its position means nothing. Search goes on past what is missing or unreadable, and
// returns the first such damage in the end.
func (c *Cursor) Search(
	epochs format.Epochs, until format.Position, found func(format.Header) (more bool, err error),
) (damage error) {
	for c.at.Segment <= c.view.end.segment && c.at.Before(until) {
		err := c.enter()
		inside := err == nil && c.at.Offset+format.HeaderSize <= c.limit()
		if inside {
			_, err = c.Bytes(format.HeaderSize)
		}
		if err != nil && !errors.Is(err, format.ErrCorrupt) {
			return err
		}
		damage = cmp.Or(damage, err)
		switch {
		case inside && err == nil:
			if more, err := c.searchWindow(epochs, until, found); !more || err != nil {
				return cmp.Or(err, damage)
			}
		case inside && c.badPage != nil:
			c.at.Offset = (c.at.Offset+int64(len(c.window)))&^(vfs.ReadPage-1) + vfs.ReadPage
		case inside:
			c.at.Offset = c.pastFile()
		default:
			c.at, c.segment = c.at.NextSegment(), nil
		}
	}
	return damage
}

// pastFile returns where bytes go on after a file that ends early: where a buffer has them, or else at the limit.
func (c *Cursor) pastFile() int64 {
	from, file := c.at.Offset+format.Align, Stored{c.catalog, c.segment}
	words := sort.Search(int((c.limit()-from)/format.Align), func(i int) bool {
		return !c.catalog.source.InFile(file, from+int64(i+1)*format.Align)
	})
	return from + int64(words)*format.Align
}

// searchWindow moves past the next place in the window that could hold a header.
func (c *Cursor) searchWindow(
	epochs format.Epochs, until format.Position, found func(format.Header) (bool, error),
) (more bool, err error) {
	rest := c.window[c.at.Offset-c.windowAt:]
	skip := epochs.Find(rest)
	if skip < 0 {
		c.at.Offset += int64(len(rest)-format.HeaderSize)&^(format.Align-1) + format.Align
		return true, nil
	}
	c.at.Offset += int64(skip)
	h, ok := c.salt.ParseHeader(rest[skip:], c.at.Offset)
	if ok && h.Flags&format.Pack != 0 {
		err := c.tally(&h)
		if ExceptDamage(err) != nil {
			return false, err
		}
		ok = err == nil
	}
	if ok && int64(h.Length) <= c.limit()-c.at.Offset-format.HeaderSize && c.at.Before(until) {
		if more, err := found(h); !more || err != nil {
			return false, err
		}
	}
	c.at.Offset += format.Align
	return true, nil
}

// ExceptDamage returns err, or nil if it is damage.
func ExceptDamage(err error) error {
	if errors.Is(err, format.ErrCorrupt) {
		return nil
	}
	return err
}
