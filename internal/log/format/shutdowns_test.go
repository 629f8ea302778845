package format

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShutdownsLayout(t *testing.T) {
	b := Shutdowns{DeviceOf("a"), 3}.Encode(7)
	assert.Equal(t, "0700000000000000"+"8cec01864cdc63af"+"0300000000000000", hex.EncodeToString(b[4:]))
	assert.Equal(t, crc32.Checksum(b[4:], crc32.MakeTable(crc32.Castagnoli)), le.Uint32(b))
	assert.Empty(t, Shutdowns{}.Encode(7))
}

func TestShutdownsFitAfterTheLargestSlotAndCountOnlyUntilClose(t *testing.T) {
	c, path := NewControl(LogID{1}), strings.Repeat("p", MaxPathSize)
	c.Gapped, c.Buffer, c.Meta = true, Binding{Path: path, Home: path}, map[string][]byte{"": make([]byte, MaxMetaSize-4)}
	count := Shutdowns{DeviceOf("a"), 3}
	for clean, want := range map[bool]Shutdowns{false: count, true: {}} {
		c.Clean = clean
		slot := append(c.Encode(), count.Encode(c.Generation)...)
		require.LessOrEqual(t, len(slot), SlotSize)
		parsed, err := ParseControl(slot)
		require.NoError(t, err)
		assert.Equal(t, want, parsed.Shutdowns)
	}
}

func FuzzShutdowns(f *testing.F) {
	f.Add(Shutdowns{DeviceOf("a"), 3}.Encode(7), uint64(7), uint32(100))
	f.Add(make([]byte, 2*ShutdownsSize), uint64(0), uint32(0))
	f.Add([]byte{1}, uint64(0), uint32(0))
	f.Fuzz(func(t *testing.T, input []byte, key uint64, bit uint32) {
		b := bytes.Clone(input)
		checkShutdowns(t, b, key, bit)
		if len(b) >= ShutdownsSize {
			le.PutUint64(b[4:], key)
			le.PutUint32(b, crc32.Checksum(b[4:ShutdownsSize], castagnoli))
			require.Equal(t, le.Uint64(b[12:]) != 0, ParseShutdowns(b, key).Known())
			checkShutdowns(t, b, key, bit)
		}
	})
}

func checkShutdowns(t *testing.T, b []byte, key uint64, bit uint32) {
	// Whatever follows a slot, the slot stays valid.
	c := NewControl(LogID{1})
	c.Clean, c.Generation = false, key
	parsed, err := ParseControl(append(c.Encode(), b...))
	require.NoError(t, err)
	s := ParseShutdowns(b, key)
	require.Equal(t, s, parsed.Shutdowns)
	if !s.Known() {
		require.Zero(t, s)
		return
	}
	encoded := s.Encode(key)
	require.Equal(t, b[:ShutdownsSize], encoded)
	require.Zero(t, ParseShutdowns(encoded, key+1))
	flip(encoded, bit)
	require.Zero(t, ParseShutdowns(encoded, key))
}
