package segment

import (
	"context"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// Dead returns, in order, the parts of one of v's segments that no reader of v needs: what precedes the first
// position, what gaps pass over, and what lies between a seal and the sparse index. It leaves out what follows
// the log's end, as that moves. It also returns the packs that hold dropped records, rewritten without them.
func (c *Catalog) Dead(ctx context.Context, v *View, sequence uint64) (dead []vfs.Span, patches []Patch, err error) {
	if first := v.State.First; sequence == first.Segment {
		dead = append(dead, vfs.Span{Start: format.DataStart, End: first.Offset})
	}
	end := v.End().Position()
	if sequence == end.Segment && !v.State.Gapped && !v.State.Packed {
		return dead, nil, nil
	}
	cursor := c.Cursor(v, c.deadWalkStart(v, sequence), CursorOptions{DropBehind: true})
	defer cursor.Close()
	for cursor.at.Before(end) {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if h, err := cursor.Header(); err == nil && h.Flags&format.Pack != 0 {
			patch, err := cursor.rewrite(h)
			if err != nil {
				return nil, nil, err
			}
			patches = append(patches, patch...)
		}
		afterHeader := cursor.at.Offset + format.HeaderSize
		h, err := cursor.Skip()
		if err != nil {
			return nil, nil, err
		}
		if h.Flags&format.Seal != 0 {
			trailer, err := c.trailerStart(v, sequence)
			return append(dead, vfs.Span{Start: afterHeader, End: trailer}), patches, err
		}
		if h.Flags&format.Gap != 0 && h.Length > 0 {
			dead = append(dead, vfs.Span{Start: afterHeader, End: cursor.at.Offset})
		}
	}
	return dead, patches, nil
}

// deadWalkStart returns a position in a segment that is before its gaps and its seal.
func (c *Catalog) deadWalkStart(v *View, sequence uint64) format.Position {
	var at format.Position
	if index := c.SealedIndex(v, sequence); index != nil && !v.State.Gapped && !v.State.Packed {
		entries := index.Entries()
		at = index.Position(sequence, entries[len(entries)-1])
	} else {
		at = format.Position{Segment: sequence, Offset: format.DataStart, Index: c.FirstIn(v, sequence)}
	}
	if v.State.First.Before(at) {
		return at
	}
	return v.State.First
}

// trailerStart returns the offset of a sealed segment's sparse index, or the file's size if it has none.
func (c *Catalog) trailerStart(v *View, sequence uint64) (int64, error) {
	header, err := c.Header(v, sequence)
	if err != nil {
		return 0, err
	}
	trailer, err := c.Trailer(v, sequence)
	if trailer == nil && err == nil { // one failed read must not cost the index
		trailer, err = c.Trailer(v, sequence)
	}
	return header.Size - int64(len(trailer)), err
}
