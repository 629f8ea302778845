package segment

import (
	"errors"
	"io/fs"

	"github.com/pmemkit/pmem/internal/log/ring"
)

// SetBuffer makes reads past the head of r, which may be nil, come from it. The Catalog does not close it.
func (c *Catalog) SetBuffer(r *ring.Ring) { c.buffer.Store(r) }

// readAt fills p with the bytes of s, wherever they are.
func (c *Catalog) readAt(s *segment, p []byte, offset int64) (int, error) {
	for {
		r := c.buffer.Load()
		if r == nil {
			return c.readFile(s, p, offset)
		}
		n, settled, err := c.readThrough(r, s, p, offset)
		if err == nil && settled || err != nil && (!errors.Is(err, fs.ErrClosed) || r == c.buffer.Load()) {
			return n, err
		}
	}
}

// readThrough reports settled unless the head moved meanwhile, which frees what was read for reuse.
func (c *Catalog) readThrough(r *ring.Ring, s *segment, p []byte, offset int64) (n int, settled bool, err error) {
	head, err := r.Head()
	if err != nil {
		return 0, false, err
	}
	stored := len(p)
	if head.Durable.Segment == s.sequence {
		stored = int(max(0, min(head.Durable.Offset-offset, int64(len(p)))))
	}
	if stored < len(p) {
		if err := r.ReadAt(p[stored:], offset+int64(stored)); err != nil {
			return 0, false, err
		}
		if again, err := r.Head(); err != nil || again != head {
			return 0, false, err
		}
	}
	if stored > 0 {
		if n, err = c.readFile(s, p[:stored], offset); n < stored {
			return n, true, err
		}
	}
	return len(p), true, nil
}
