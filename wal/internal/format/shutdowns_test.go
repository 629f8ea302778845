package format

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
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
	// Whatever follows an older slot, the slot stays valid.
	slot := oldSlot(1)
	slot[20] = 0 // not closed
	le.PutUint64(slot[24:], key)
	signSlot(slot)
	parsed, err := ParseControl(append(slot, b...))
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
