// Package pack is the one place where records are compressed and encrypted, and where they come back.
package pack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// Codec is one Log's compression and keys. It is safe for concurrent use, and the zero value reads what needs no key.
type Codec struct {
	Compression uint8

	keys         []key // the first is written with
	ciphers      [8]atomic.Pointer[segmentCipher]
	zstdDecoders sync.Pool
}

// NewCodec takes keys of KeySize bytes.
func NewCodec(compression uint8, keys [][]byte) *Codec {
	c := &Codec{Compression: compression}
	for _, secret := range keys {
		c.keys = append(c.keys, newKey(secret))
	}
	return c
}

// Packs reports whether records are written in packs.
func (c *Codec) Packs() bool { return c.Compression != Raw || c.Key() != 0 }

// Place is what a pack is bound to.
type Place struct {
	Log          format.LogID
	Salt         format.Salt // of its segment
	Index, Epoch uint64
	Stamp        format.Stamp
}

// bound returns what is authenticated beside the body, in buf.
func (at Place) bound(buf *[]byte, fields []byte) []byte {
	le := binary.LittleEndian
	*buf = append(le.AppendUint32(le.AppendUint64(le.AppendUint64((*buf)[:0], at.Index), at.Epoch), uint32(at.Stamp)),
		fields...)
	return *buf
}

// Scratch is memory that one goroutine reuses from pack to pack.
type Scratch struct{ compressed, opened, bound []byte }

// Size returns how much memory s holds.
func (s *Scratch) Size() int { return cap(s.compressed) + cap(s.opened) }

// Encode returns what follows the tally of a pack of the records in table, whose bytes are data. It reuses dst. It
// returns nothing if they are better stored as they are.
func (c *Codec) Encode(dst []byte, s *Scratch, at Place, table []format.PackEntry, data []byte) []byte {
	layout := format.PackLayout{Key: c.Key(), To: len(table), Table: table}
	body, codec := compress(&s.compressed, data, c.Compression)
	layout.Codec = codec
	if layout.Key == 0 && len(body)+format.PackOverhead/2+2*len(table) >= len(data) {
		return dst[:0]
	}
	stored, _ := c.seal(dst[:0], s, at, &layout, body) // the key is at hand
	return stored
}

func (c *Codec) seal(dst []byte, s *Scratch, at Place, layout *format.PackLayout, body []byte) ([]byte, error) {
	if layout.Key == 0 {
		return append(layout.Append(dst, len(body)), body...), nil
	}
	aead, err := c.cipherFor(layout.Key, at)
	if err != nil {
		return nil, err
	}
	dst = layout.Append(dst, len(body)+sealOverhead)
	return aead.Seal(dst, nil, body, at.bound(&s.bound, dst)), nil
}

// Decode returns the bytes of the records that a pack's body holds. They are in body or in s. Any error but ErrKey is
// the pack's fault.
func (c *Codec) Decode(s *Scratch, at Place, layout *format.PackLayout, fields, body []byte) ([]byte, error) {
	if layout.Key != 0 {
		aead, err := c.cipherFor(layout.Key, at)
		if err != nil {
			return nil, err
		}
		if s.opened, err = aead.Open(s.opened[:0], nil, body, at.bound(&s.bound, fields)); err != nil {
			return nil, errors.New("pack is not authentic")
		}
		body = s.opened
	}
	return c.decompress(&s.compressed, body, layout.Codec, format.DataSize(layout.Table[layout.From:layout.To]))
}

// Rewrite is Encode for some of a pack's records, which must fit in room bytes.
func (c *Codec) Rewrite(at Place, layout format.PackLayout, data []byte, room int) ([]byte, error) {
	var s Scratch
	body, codec := compress(&s.compressed, data, layout.Codec)
	layout.Codec = codec
	stored, err := c.seal(nil, &s, at, &layout, body)
	if err == nil && len(stored) > room { // what was dropped may have helped to compress the rest
		layout.Codec = Zstd
		stored, err = c.seal(nil, &s, at, &layout, newZstdEncoder(zstd.SpeedBestCompression).encode(nil, data))
	}
	if err == nil && len(stored) > room {
		err = fmt.Errorf("the pack of record %d does not fit in its place without its dropped records; "+
			"purge again once the rest of them are dropped", at.Index)
	}
	return stored, err
}
