//go:build unix

package cacheline

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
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

func TestFramesMatchTheirTwin(t *testing.T) {
	atEachFrameLevel(t, func(t *testing.T) {
		matchTwin(t, PersistFrame)
		matchTwin(t, CopyFrame)
	})
}

func matchTwin(t *testing.T, store func(dst []byte, header *[FrameHeader]byte, data []byte, seed uint32)) {
	header := (*[FrameHeader]byte)(randomBytes(make([]byte, FrameHeader)))
	all, page := fenced(t)
	large, want := aligned(FrameSize(MaxFrameData), 1), make([]byte, FrameSize(MaxFrameData))
	eachSource(t, func(data []byte) {
		dst, size, seed := large, FrameSize(len(data)), uint32(len(data))*0x9e3779b9
		if size <= len(page) {
			dst = randomBytes(page[len(page)-size:])
		}
		store(dst, header, data, seed)
		Fence()
		if storeFrameGo(want, header, data, seed); !bytes.Equal(want[:size], dst) {
			t.Fatalf("%d bytes at %d into a line", len(data), lineOffset(data))
		}
	})
	for _, n := range []int{1, 40, 1000} {
		require.True(t, faults(func() { store(all, header, page[:n], 0) }), "to a bad page")
		require.True(t, faults(func() { store(page, header, all[:n], 0) }), "from a bad page")
	}
}

func TestPersistFrameChecksumsWhatItStores(t *testing.T) {
	atEachFrameLevel(t, checksumWhileChanging)
}

// The source is not on the Go heap, so the race detector lets this race pass.
func checksumWhileChanging(t *testing.T) {
	_, page := fenced(t)
	var stop atomic.Bool
	var changer sync.WaitGroup
	defer changer.Wait()
	defer stop.Store(true)
	const longest = 1000
	changer.Go(func() {
		for !stop.Load() {
			for i := 0; i < longest; i += 7 {
				page[i]++
				page[len(page)-1-i]++
			}
		}
	})
	var header [FrameHeader]byte
	dst := aligned(FrameSize(longest), 1)
	for range 10_000 {
		for _, n := range []int{7, 20, 32, 50, 128, 287, 288, longest} {
			for _, data := range [][]byte{page[:n], page[len(page)-n:]} {
				PersistFrame(dst, &header, data, 0)
				if binary.LittleEndian.Uint32(dst) != checksumGo(0, dst[4:FrameHeader+n]) {
					t.Fatalf("a frame of %d bytes does not match its checksum", n)
				}
			}
		}
	}
}

func TestPrefetchPagesNeitherFaultsNorOverruns(t *testing.T) {
	all, _ := fenced(t)
	for start := 0; start <= len(all); start += 1024 {
		for end := start; end <= len(all); end += 1024 {
			require.False(t, faults(func() { PrefetchPages(all, start, end) }), "from %d to %d", start, end)
		}
	}
}

func BenchmarkPersistFrame(b *testing.B) {
	var header [FrameHeader]byte
	dst := aligned(1<<20, 1)
	run := func(name string, data []byte) {
		b.Run(name, func(b *testing.B) {
			at, size := 0, FrameSize(len(data))
			for b.Loop() {
				PersistFrame(dst[at:], &header, data, 0)
				if at += size; at+size > len(dst) {
					at = 0
				}
			}
		})
	}
	for _, n := range []int{128, 1 << 10, 8 << 10} {
		run(strconv.Itoa(n), aligned(n+Size, 1)[:n])
	}
	_, page := fenced(b)
	run("128 before an absent page", randomBytes(page)[len(page)-128:])
}
