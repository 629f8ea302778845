package segment

import (
	"errors"
	"math"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// openPack is what a cursor knows of the pack that it last looked into.
type openPack struct {
	segment      *segment
	offset       int64
	index, epoch uint64
	layout       format.PackLayout
	logical      []uint32      // before each of its records, and after the last
	starts       []int         // likewise in data
	data         []byte        // nil until it is decoded
	header       format.Header // as it was last seen, from its first record
	scratch      pack.Scratch
}

func (p *openPack) isAt(c *Cursor) bool {
	return p != nil && p.segment == c.segment && p.offset == c.at.Offset
}

// record returns the nth record. The pack is decoded.
func (p *openPack) record(n int) []byte {
	base := p.starts[p.layout.From]
	return p.data[p.starts[n]-base : p.starts[n+1]-base : p.starts[n+1]-base]
}

// tally completes the header of a pack at the cursor.
func (c *Cursor) tally(h *format.Header) error {
	b, err := c.Bytes(format.HeaderSize + format.TallySize)
	if err != nil {
		return err
	}
	if trim := c.view.State.Trim; trim.Applies(c.at, h.Epoch) {
		h.Tally = trim.Tally()
		return nil
	}
	tally, ok := c.salt.ParseTally(b[format.HeaderSize:], c.at.Offset, *h)
	if !ok {
		return c.Damage("bad pack header")
	}
	h.Tally = tally
	return nil
}

// whole is the reverse of seeing a pack from inside.
func whole(h format.Header) format.Header {
	h.Index, h.Lag, h.Count, h.Skipped = h.Index-uint64(h.Skipped), h.Lag-uint32(h.Skipped), h.Count+uint32(h.Skipped), 0
	return h
}

// inside returns the header of the rest of the pack h, from the cursor's index on.
func (c *Cursor) inside(h format.Header) (format.Header, error) {
	p, err := c.layOut(h)
	if err != nil {
		return h, err
	}
	n := uint32(c.at.Index - h.Index)
	h.Index, h.Skipped, h.Count, h.Size = c.at.Index, uint16(n), h.Count-n, h.Size-p.logical[n]
	h.Lag += min(n, math.MaxUint32-h.Lag)
	return h, nil
}

// layOut checksums the pack h at the cursor, and reads its table.
func (c *Cursor) layOut(h format.Header) (*openPack, error) {
	if c.pack == nil {
		c.pack = new(openPack)
	}
	p, first := c.pack, whole(h)
	if !p.isAt(c) || p.epoch != h.Epoch {
		p.segment, p.data = nil, nil
		if _, _, err := c.parsePack(h); err != nil {
			return nil, err
		}
		p.logical, p.starts = append(p.logical[:0], 0), append(p.starts[:0], 0)
		for i, e := range p.layout.Table {
			p.logical = append(p.logical, p.logical[i]+uint32(format.RecordSize(e.Length())))
			p.starts = append(p.starts, p.starts[i]+e.Length())
		}
		p.segment, p.offset, p.index, p.epoch = c.segment, c.at.Offset, first.Index, h.Epoch
	}
	if int(first.Count) > p.layout.To || p.logical[first.Count]-p.logical[h.Skipped] != h.Size {
		return nil, c.Damage("pack does not match its tally")
	}
	first.Size = p.logical[first.Count]
	p.header = first
	return p, nil
}

func (c *Cursor) parsePack(h format.Header) (fields, body []byte, err error) {
	b, err := c.Verify(h)
	if err != nil {
		return nil, nil, err
	}
	if fields, body, err = c.pack.layout.Parse(b[format.HeaderSize+format.TallySize:]); err != nil {
		return nil, nil, c.Damage(err.Error())
	}
	return fields, body, nil
}

func (c *Cursor) place(h format.Header) pack.Place {
	return pack.Place{Log: c.catalog.id, Salt: c.salt, Index: whole(h).Index, Epoch: h.Epoch, Stamp: h.Stamp}
}

// unpack decodes the pack h at the cursor.
func (c *Cursor) unpack(h format.Header) (*openPack, error) {
	p, err := c.layOut(h)
	switch {
	case err != nil:
		return nil, err
	case int(h.Skipped) < p.layout.From:
		return nil, c.Damage("record has been erased")
	case p.layout.Key == 0 && c.sealed:
		return nil, c.Damage("pack is not encrypted")
	case p.data != nil:
		return p, nil
	}
	if p.scratch.Size() > 4*maxWindow {
		p.scratch = pack.Scratch{}
	}
	fields, body, err := c.parsePack(h)
	if err != nil {
		return nil, err
	}
	data, err := c.catalog.Codec.Decode(&p.scratch, c.place(h), &p.layout, fields, body)
	if err != nil && !errors.Is(err, pack.ErrKey) {
		err = c.Damage(err.Error())
	}
	if err != nil {
		return nil, err
	}
	if p.layout.Key == 0 && p.layout.Codec == pack.Raw {
		data = slices.Clone(data) // or it would be the window's
	}
	p.data = data
	if data == nil {
		p.data = []byte{}
	}
	return p, nil
}

// advance moves n records on in the open pack, which has that many left.
func (c *Cursor) advance(n int) {
	p := c.pack
	from := int(c.at.Index - p.index)
	if from+n == int(p.header.Count) {
		c.at.Index, c.at.Logical = p.index, c.at.Logical-uint64(p.logical[from])
		c.Pass(p.header)
		return
	}
	c.epoch = p.epoch // or Header would take the pack for one that overlaps an earlier epoch's
	c.at.Index += uint64(n)
	c.at.Logical += uint64(p.logical[from+n] - p.logical[from])
}

// SkipRecord is Skip that passes just one record of a pack. The header's EndOfBatch is that record's.
func (c *Cursor) SkipRecord() (format.Header, error) {
	h, err := c.Header()
	if err != nil || h.Flags&format.Pack == 0 {
		return c.Skip()
	}
	p, err := c.layOut(h)
	if err != nil {
		return h, err
	}
	h.Flags = h.Flags&^format.EndOfBatch | p.layout.Table[h.Skipped].Flags()
	c.advance(1)
	return h, nil
}

// Check is Step that also looks into a pack, as far as the keys allow.
func (c *Cursor) Check() (format.Header, error) {
	h, err := c.Header()
	if err == nil && h.Flags&format.Pack != 0 {
		_, err = c.unpack(h)
	}
	if err != nil && !errors.Is(err, pack.ErrKey) {
		return h, err
	}
	if h.Flags&format.Pack != 0 {
		return c.Skip()
	}
	h, _, err = c.Step()
	return h, err
}

// CutAt returns the end of a log that is cut at a position of v.
func (c *Catalog) CutAt(v *View, at format.Position) (format.Cut, error) {
	if !v.State.Packed || !at.Before(v.End().Position()) {
		return format.Cut{End: at}, nil
	}
	cursor := c.Cursor(v, at, CursorOptions{Brief: true})
	defer cursor.Close()
	h, err := cursor.Header()
	if err != nil || h.Skipped == 0 {
		return format.Cut{End: at}, err
	}
	end := at
	end.Offset = at.After(h).Offset
	size := uint64(cursor.pack.logical[h.Skipped])
	return format.Cut{End: end, Trim: format.Trim{
		Segment: at.Segment, Offset: uint64(at.Offset), Epoch: h.Epoch, Count: uint64(h.Skipped), Size: size,
	}}, nil
}

// StoreTrim durably gives the pack that trim names its tally, if the pack is still in v.
func (c *Catalog) StoreTrim(v *View, trim format.Trim) error {
	at := format.Position{Segment: trim.Segment, Offset: int64(trim.Offset)}
	if trim.Epoch == 0 || at.Before(v.State.First) || !at.Before(v.End().Position()) {
		return nil
	}
	cursor := c.Cursor(v, at, CursorOptions{Brief: true})
	defer cursor.Close()
	b, err := cursor.Bytes(format.HeaderSize)
	h, ok := cursor.salt.ParseHeader(b, at.Offset)
	if !ok || h.Epoch != trim.Epoch || h.Flags&format.Pack == 0 {
		return ExceptDamage(err) // it is no more harm to a damaged pack to have the wrong tally
	}
	tally := cursor.salt.Tally(at.Offset, h, trim.Tally())
	return store.PatchAt(c.dir, c.Path(at.Segment), tally, at.Offset+format.HeaderSize)
}

// Patch is bytes that are to replace some of a segment's.
type Patch struct {
	Offset int64
	Bytes  []byte
}

// rewrite returns the pack h at the cursor without the records that have been dropped from either of its ends, or
// nothing if it has none.
func (c *Cursor) rewrite(h format.Header) ([]Patch, error) {
	p, err := c.layOut(h)
	from, to := int(h.Skipped), int(h.Skipped)+int(h.Count)
	if err != nil || p.layout.From == from && p.layout.To == to {
		return nil, err
	}
	if _, err := c.unpack(h); err != nil {
		return nil, err
	}
	layout, base := p.layout, p.starts[p.layout.From]
	layout.From, layout.To = from, to
	data := p.data[p.starts[from]-base : p.starts[to]-base]
	stored, err := c.catalog.Codec.Rewrite(c.place(h), layout, data, int(h.Length)-format.TallySize)
	if err != nil {
		return nil, err
	}
	b := make([]byte, format.HeaderSize+h.Length)
	c.salt.PutPack(b, c.at.Offset, p.header, stored)
	return []Patch{{c.at.Offset, b}}, nil
}

// PastErased returns the first record of v that a purge has not taken out of its pack.
func (c *Catalog) PastErased(v *View) format.Position {
	cursor := c.Cursor(v, v.State.First, CursorOptions{Brief: true})
	defer cursor.Close()
	if h, err := cursor.Header(); err == nil && h.Flags&format.Pack != 0 {
		if p, err := cursor.layOut(h); err == nil && p.layout.From < int(h.Count) {
			cursor.advance(p.layout.From)
		}
	}
	return cursor.at
}

// PackKeys returns the keys that v's intact packs before next name, in order. It names each run of them once.
func (c *Catalog) PackKeys(v *View, next uint64) (keys []format.KeyID, err error) {
	cursor := c.Cursor(v, v.State.First, CursorOptions{})
	defer cursor.Close()
	for index := v.State.First.Index; index < next; {
		h, err := cursor.Find(v, index)
		if err == nil && h.Flags&format.Pack != 0 {
			_, err = cursor.layOut(h)
		}
		if err != nil {
			if index, err = Past(index, err); err != nil {
				return nil, err
			}
			continue
		}
		if h.Flags&format.Pack != 0 && (len(keys) == 0 || keys[len(keys)-1] != cursor.pack.layout.Key) {
			keys = append(keys, cursor.pack.layout.Key)
		}
		index += h.Records()
	}
	return keys, nil
}
