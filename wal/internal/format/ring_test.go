package format

import (
	"errors"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRing(f *testing.F) {
	for _, size := range []int64{0, MinRingSize, MinRingSize + 1, 16 << 20, MaxRingSize, MaxRingSize + RingStart} {
		f.Add(RingHeader{LogID{1}, [16]byte{2}, size - RingStart, HomeOf("log")}.Encode(), uint32(size>>12))
	}
	older := RingHeader{Capacity: MinRingSize}.Encode()
	le.PutUint32(older[12:], 1)
	f.Add(older, uint32(0))

	f.Fuzz(func(t *testing.T, input []byte, bit uint32) {
		var header [RingHeaderSize]byte
		copy(header[:], input)
		checkRing(t, header, bit)
		copy(header[:], RingBound)
		le.PutUint32(header[8:], crc32.Checksum(header[12:], castagnoli))
		checkRing(t, header, bit)
	})
}

func checkRing(t *testing.T, header [RingHeaderSize]byte, bit uint32) {
	h, err := ParseRingHeader(&header)
	if errors.Is(err, ErrVersion) {
		require.Greater(t, le.Uint32(header[12:]), uint32(Version))
	}
	if err != nil {
		require.Zero(t, h)
		return
	}
	// An older header is written back as today's.
	require.Contains(t, []uint32{1, 2, Version}, le.Uint32(header[12:]))
	current := header
	le.PutUint32(current[12:], Version)
	le.PutUint32(current[8:], crc32.Checksum(current[12:], castagnoli))
	require.Equal(t, current[:], h.Encode())
	// The ring divides by its capacity, and maps that much.
	require.True(t, MinRingSize-RingStart <= h.Capacity && h.Capacity <= MaxRingSize-RingStart)
	require.Zero(t, h.Capacity%RingStart)

	flip(header[:], bit)
	_, err = ParseRingHeader(&header)
	require.Error(t, err)
	require.NotErrorIs(t, err, ErrVersion, "damage must not pass for a newer release")
}
