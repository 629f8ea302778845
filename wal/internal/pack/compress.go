package pack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// The ways to compress a pack. Their values are stored.
const (
	Raw uint8 = iota
	S2
	Zstd
)

// zstdEncoder is used as a stream, since that way it has no channel, which would tie it to a testing/synctest bubble.
type zstdEncoder struct {
	*zstd.Encoder
	out bytes.Buffer
}

func newZstdEncoder(level zstd.EncoderLevel) *zstdEncoder {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), // the options are valid
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(2*format.MaxPackData))
	return &zstdEncoder{Encoder: e}
}

// zstdEncoders serve all logs, so that memory follows the number of processors.
var zstdEncoders = sync.Pool{New: func() any { return newZstdEncoder(zstd.SpeedFastest) }}

// encode appends to dst. Writing to memory cannot fail.
func (e *zstdEncoder) encode(dst, data []byte) []byte {
	e.out = *bytes.NewBuffer(slices.Grow(dst, e.MaxEncodedSize(len(data)))) // or it would double past that
	e.ResetContentSize(&e.out, int64(len(data)))
	_, _ = e.Write(data)
	_ = e.Close()
	dst, e.out = e.out.Bytes(), bytes.Buffer{}
	return dst
}

// minCompressed is the size below which nothing is to be gained.
const minCompressed = 64

// compress returns data as it is best stored, and how that is. The result is data itself, or in scratch.
func compress(scratch *[]byte, data []byte, codec uint8) ([]byte, uint8) {
	switch {
	case len(data) < minCompressed || codec == Raw:
		return data, Raw
	case codec == S2:
		*scratch = slices.Grow((*scratch)[:0], s2.MaxEncodedLen(len(data)))
		*scratch = s2.Encode((*scratch)[:cap(*scratch)], data)
	default:
		e := zstdEncoders.Get().(*zstdEncoder)
		*scratch = e.encode((*scratch)[:0], data)
		zstdEncoders.Put(e)
	}
	if len(*scratch) >= len(data) {
		return data, Raw
	}
	return *scratch, codec
}

// maxExpansion is the most that a byte of a body can stand for. S2 repeats about 16 MiB with five bytes, and zstd
// 128 KiB with four.
var maxExpansion = [...]int{Raw: 1, S2: 4 << 20, Zstd: 32 << 10}

var errSize = errors.New("pack does not have the size that it claims")

// decompress returns the size bytes that body stands for. The result is body itself, or in buf.
func (c *Codec) decompress(buf *[]byte, body []byte, codec uint8, size int) (data []byte, err error) {
	claimed := len(body)
	switch codec {
	case Raw:
		data = body
	case S2:
		claimed, err = s2.DecodedLen(body)
	case Zstd:
		claimed, err = zstdSize(body, size)
	default:
		err = fmt.Errorf("unknown compression %d", codec)
	}
	if err != nil || claimed != size || size/maxExpansion[codec] > len(body) {
		return nil, cmp.Or(err, errSize)
	}
	if codec == Raw {
		return data, nil
	}
	const slack = 32 // lets the decoders copy in whole vectors
	*buf = slices.Grow((*buf)[:0], size+slack)
	if codec == S2 {
		return s2.Decode((*buf)[:size], body)
	}
	d, ok := c.zstdDecoders.Get().(*zstd.Decoder)
	if !ok {
		d, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)) // valid options
	}
	defer c.zstdDecoders.Put(d)
	if data, err = d.DecodeAll(body, *buf); err == nil && len(data) != size {
		err = errSize
	}
	return data, err
}

// zstdSize returns the size of a frame's content. That of a small one may not be stated, and is then taken to be want.
func zstdSize(body []byte, want int) (int, error) {
	var h zstd.Header
	if err := h.Decode(body); err != nil || !h.HasFCS {
		return min(want, format.MaxPackData), err
	}
	return int(min(h.FrameContentSize, math.MaxInt32)), nil
}
