//go:build unix

package cacheline

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func randomBytes(b []byte) []byte {
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// eachSource gives check every length through several rounds of each loop: at every alignment, and
// against an unmapped page on either side.
func eachSource(t *testing.T, check func(data []byte)) {
	_, page := fenced(t)
	randomBytes(page)
	check(nil)
	for n := range 11*Size + 1 {
		for at := range Size {
			check(page[at : at+n])
		}
		check(page[len(page)-n:])
	}
	check(randomBytes(make([]byte, MaxFrameData)))
}

func TestChecksumMatchesItsTwin(t *testing.T) {
	check := func(data []byte) {
		if seed := uint32(len(data)) * 0x9e3779b9; Checksum(seed, data) != checksumGo(seed, data) {
			t.Fatalf("%d bytes at %d into a line", len(data), lineOffset(data))
		}
	}
	eachSource(t, check)
	check(randomBytes(make([]byte, 2*piece+5)))
}

func TestPersistFrameMatchesItsTwin(t *testing.T) {
	header := (*[FrameHeader]byte)(randomBytes(make([]byte, FrameHeader)))
	all, page := fenced(t)
	large, want := aligned(FrameSize(MaxFrameData), 1), make([]byte, FrameSize(MaxFrameData))
	eachSource(t, func(data []byte) {
		dst, size, seed := large, FrameSize(len(data)), uint32(len(data))*0x9e3779b9
		if size <= len(page) {
			dst = randomBytes(page[len(page)-size:])
		}
		PersistFrame(dst, header, data, seed)
		if storeFrameGo(want, header, data, seed); !bytes.Equal(want[:size], dst) {
			t.Fatalf("%d bytes at %d into a line", len(data), lineOffset(data))
		}
	})
	for _, n := range []int{1, 40, 1000} {
		require.True(t, faults(func() { PersistFrame(all, header, page[:n], 0) }), "to a bad page")
		require.True(t, faults(func() { PersistFrame(page, header, all[:n], 0) }), "from a bad page")
	}
}
