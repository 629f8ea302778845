package cacheline

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var copies = map[string]func(dst, src []byte){"Copy": Copy, "CopyPersist": CopyPersist}

// atEachLevel runs test with every choice of instructions that this CPU allows.
func atEachLevel(t *testing.T, test func(t *testing.T)) {
	defer func(l level) { active = l }(active)
	for _, active = range levels() {
		store, flush := Instructions()
		t.Run(store+","+flush, test)
	}
}

// aligned returns n random bytes that start on a line.
func aligned(n int, seed byte) []byte {
	b := make([]byte, n+Size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b[(Size-lineOffset(b))%Size:][:n]
}

func TestStoreLinesMatchesItsTwin(t *testing.T) {
	src := aligned(8*Size, 1)
	atEachLevel(t, func(t *testing.T) {
		for from := range Size {
			for n := 0; n <= 5*Size; n += Size {
				for variant := range 8 {
					got, want := aligned(8*Size, 2), aligned(8*Size, 2)
					var head, tail *byte
					if variant&1 != 0 {
						head = &got[from]
					}
					if variant&2 != 0 {
						tail = &got[Size+n+from]
					}
					storeLines(&got[Size], &src[from], n, head, tail, variant&4 != 0)
					storeLinesGo(&want[Size], &src[from], n, variant&4 != 0)
					require.Equal(t, want, got, "%d bytes from %d, variant %d", n, from, variant)
				}
			}
		}
	})
}

func TestFlushLinesMatchesItsTwin(t *testing.T) {
	b := aligned(5*Size, 1)
	require.Equal(t, 2*Size, flushLinesGo(&b[Size-1], 2, false))
	require.Equal(t, Size, flushLinesGo(&b[0], Size, false))
	atEachLevel(t, func(t *testing.T) {
		for off := range Size {
			for n := range 3*Size + 2 {
				fence := n%2 == 0
				if got, want := flushLines(&b[off], n, fence), flushLinesGo(&b[off], n, fence); got != want {
					require.Equal(t, want, got, "%d bytes at %d", n, off)
				}
			}
		}
		assert.Equal(t, aligned(5*Size, 1), b)
	})
}

func TestCopyAtEveryAlignment(t *testing.T) {
	src, background := aligned(6*Size, 1), aligned(6*Size, 2)
	got, want := aligned(6*Size, 0), aligned(6*Size, 0)
	atEachLevel(t, func(t *testing.T) {
		for name, copyFn := range copies {
			for off := Size; off < 2*Size; off++ {
				for n := range 3*Size + 2 {
					from := src[(off+n*7)%Size:][:n]
					copy(got, background)
					copy(want, background)
					copyFn(got[off:], from)
					copy(want[off:], from)
					if !bytes.Equal(want, got) {
						require.Equal(t, want, got, "%s of %d bytes at %d", name, n, off)
					}
				}
			}
		}
	})
}

func TestCopyAcrossPieces(t *testing.T) {
	const room = 2*piece + 3*Size
	src := aligned(room, 1)
	for name, copyFn := range copies {
		for _, off := range []int{0, 1, Size - 1} {
			for _, n := range []int{piece - 1, piece, piece + 1, piece + Size, 2*piece + Size + 1} {
				got, want := make([]byte, room), make([]byte, room)
				copyFn(got[off:], src[:n])
				copy(want[off:], src[:n])
				require.True(t, bytes.Equal(want, got), "%s of %d bytes at %d", name, n, off)
			}
		}
	}
}

func TestShortDstPanicsBeforeStoring(t *testing.T) {
	for name, copyFn := range copies {
		dst := aligned(2*Size, 1)
		assert.PanicsWithValue(t, "cacheline: dst is shorter than src", func() { copyFn(dst[:Size], aligned(2*Size, 2)) }, name)
		assert.Equal(t, aligned(2*Size, 1), dst, name)
	}
}

func TestStackBuffersStayOffTheHeap(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		var dst, src [3 * Size]byte
		Copy(dst[:], src[:])
		CopyPersist(dst[:], src[:])
		Flush(dst[:])
		Persist(dst[:])
		Fence()
	}))
}
