package pack

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
)

var (
	testKeys  = [][]byte{bytes.Repeat([]byte{7}, KeySize)}
	testPlace = Place{Salt: 1, Index: 2, Epoch: 3, Stamp: 4}
)

// decode returns the bytes of a stored pack's records, and how many it claims.
func decode(c *Codec, stored []byte) (data []byte, claimed int, err error) {
	var layout format.PackLayout
	fields, body, err := layout.Parse(stored)
	if err != nil {
		return nil, 0, err
	}
	data, err = c.Decode(new(Scratch), testPlace, &layout, fields, body)
	return data, format.DataSize(layout.Table[layout.From:layout.To]), err
}

func tableOf(data []byte) []format.PackEntry {
	if len(data) > format.MaxPackData {
		return []format.PackEntry{format.PackEntry(len(data) << 1)}
	}
	return []format.PackEntry{format.PackEntry(len(data) / 2 << 1), format.PackEntry((len(data) + 1) / 2 << 1)}
}

func FuzzPack(f *testing.F) {
	var codecs []*Codec
	for _, compression := range []uint8{Raw, S2, Zstd} {
		codecs = append(codecs, NewCodec(compression, testKeys), NewCodec(compression, nil))
	}
	for _, c := range codecs {
		for _, size := range []int{0, 20, 9000} {
			data := bytes.Repeat([]byte("some text"), size)
			f.Add(c.Encode(nil, new(Scratch), testPlace, tableOf(data), data))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		if data, claimed, err := decode(codecs[0], input); err == nil {
			require.Len(t, data, claimed)
		}
		for _, c := range codecs {
			stored := c.Encode(nil, new(Scratch), testPlace, tableOf(input), input)
			if len(stored) == 0 {
				require.Zero(t, c.Key())
				continue
			}
			require.LessOrEqual(t, format.TallySize+len(stored), len(input)+format.PackOverhead)
			data, _, err := decode(c, stored)
			require.NoError(t, err)
			require.True(t, bytes.Equal(input, data))
		}
	})
}

func TestBodyTooSmallForItsClaimTakesNoMemory(t *testing.T) {
	const size = format.MaxRecordSize
	zstdHeader := binary.LittleEndian.AppendUint32([]byte{0x28, 0xb5, 0x2f, 0xfd, 0x80, 0}, size)
	for codec, header := range map[uint8][]byte{S2: binary.AppendUvarint(nil, size), Zstd: zstdHeader} {
		body := append(header, 1, 0, 0)
		layout := format.PackLayout{Codec: codec, To: 1, Table: []format.PackEntry{size << 1}}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := decode(new(Codec), append(layout.Append(nil, len(body)), body...))
		runtime.ReadMemStats(&after)
		require.Error(t, err)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	}
}

func TestZerosComeBack(t *testing.T) {
	data := make([]byte, 64<<20)
	for _, compression := range []uint8{S2, Zstd} {
		c := NewCodec(compression, nil)
		got, _, err := decode(c, c.Encode(nil, new(Scratch), testPlace, tableOf(data), data))
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, got))
	}
}
