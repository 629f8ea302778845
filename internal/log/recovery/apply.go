package recovery

import (
	"errors"
	"os"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// rewriteChunk is how much Secure writes at a time.
const rewriteChunk = 1 << 20

// Secure makes the unproven records durable. It writes them again from verified bytes, because
// after a failed sync the page cache holds them as clean, and another sync alone would skip them.
func (p *Plan) Secure(dir string, state *format.Control) error {
	if p.Unproven == p.End {
		return nil
	}
	catalog := whole(dir, state)
	defer catalog.Close()
	catalog.SetBuffer(p.buffer)
	// A commit never spans segments.
	file, err := vfs.Open(catalog.Path(p.End.Segment), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err = p.rewrite(catalog.Cursor(catalog.View(), p.Unproven), file); err == nil {
		err = file.Datasync()
	}
	return errors.Join(err, file.Close())
}

func (p *Plan) rewrite(cursor *segment.Cursor, file *vfs.File) error {
	var chunk []byte
	for cursor.Position().Before(p.End) {
		start := cursor.Position().Offset
		h, err := cursor.Header()
		if err != nil {
			return err
		}
		record, err := cursor.Verify(h)
		if err != nil {
			return err
		}
		cursor.Pass(h)
		end := cursor.Position()
		chunk = append(append(chunk, record...), make([]byte, int(end.Offset-start)-len(record))...)
		if len(chunk) >= rewriteChunk || end == p.End {
			if _, err := file.WriteAt(chunk, end.Offset-int64(len(chunk))); err != nil {
				return err
			}
			chunk = chunk[:0]
		}
	}
	return nil
}

// Sweep removes the garbage, and the segments of the old range after End's. The control file
// must be durable without them. What cannot be removed is left for the next time.
func (p *Plan) Sweep(catalog *segment.Catalog, old *format.Control) {
	for _, path := range p.Garbage {
		_ = vfs.Remove(path)
	}
	for sequence := p.End.Segment + 1; sequence <= old.LastSegment; sequence++ {
		_ = vfs.Remove(catalog.Path(sequence))
	}
}
