package backendtest

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/raw"
)

const (
	line = 64
	// longest passes 256 bytes, where libpmem turns to non-temporal stores.
	longest = 5*line + 1
	window  = 9 * line
)

func random(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func (b backend) moves() map[string]func(dst, src []byte) {
	return map[string]func(dst, src []byte){
		"MemmoveNodrain": func(dst, src []byte) { b.memmoveNodrain(dst, src); b.drain() },
		"MemmovePersist": b.memmovePersist,
	}
}

func (b backend) copies() map[string]func(dst, src []byte) {
	all := b.moves()
	all["MemcpyNodrain"] = func(dst, src []byte) { b.memcpyNodrain(dst, src); b.drain() }
	all["MemcpyPersist"] = b.memcpyPersist
	return all
}

func (b backend) memsets() map[string]func(dst []byte, c byte) {
	return map[string]func(dst []byte, c byte){
		"MemsetNodrain": func(dst []byte, c byte) { b.memsetNodrain(dst, c); b.drain() },
		"MemsetPersist": b.memsetPersist,
	}
}

// everyRange calls step for each offset within a line and each length, with a
// mapping and an equal model, and checks that step leaves the two equal.
func everyRange(t *testing.T, b backend, name string, step func(mapped, model []byte, off, n int)) {
	mapped, _ := b.mapNew(t, window)
	background, model := random(window, 1), make([]byte, window)
	for off := line; off < 2*line; off++ {
		for n := range longest + 1 {
			copy(mapped, background)
			copy(model, background)
			step(mapped, model, off, n)
			if !bytes.Equal(model, mapped) {
				require.Equal(t, model, mapped, "%s of %d bytes at %d", name, n, off)
			}
		}
	}
}

func testCopy(t *testing.T, b backend) {
	src := random(window, 2)
	for name, copyFn := range b.copies() {
		everyRange(t, b, name, func(mapped, model []byte, off, n int) {
			from := src[(off+7*n)%line:][:n]
			copyFn(mapped[off:], from)
			copy(model[off:], from)
		})
		copyFn(nil, nil)
	}
}

func testOverlap(t *testing.T, b backend) {
	for name, move := range b.moves() {
		// As off runs through its line, the source is up to a line below it, at
		// it, and up to a line above.
		for _, from := range []int{line, 2*line - 1} {
			everyRange(t, b, name, func(mapped, model []byte, off, n int) {
				move(mapped[off:], mapped[from:from+n])
				copy(model[off:], model[from:from+n])
			})
		}
	}
}

func testMemset(t *testing.T, b backend) {
	for name, memset := range b.memsets() {
		everyRange(t, b, name, func(mapped, model []byte, off, n int) {
			c := byte(off + n)
			memset(mapped[off:off+n], c)
			copy(model[off:], bytes.Repeat([]byte{c}, n))
		})
		memset(nil, 1)
	}
}

func testFlags(t *testing.T, b backend) {
	mapped, _ := b.mapNew(t, window)
	background := random(window, 1)
	for flags := range 2 * fallback.MemNoflush { // every combination
		for _, n := range []int{0, 1, line, longest} {
			model, src := slices.Clone(background), random(n, byte(flags))
			copy(mapped, background)
			b.memset(mapped[line+1:][:n], '-', flags)
			copy(model[line+1:], bytes.Repeat([]byte{'-'}, n))
			require.Equal(t, model, mapped, "Memset of %d bytes with flags %#x", n, flags)
			b.memcpy(mapped[3:], src, flags)
			copy(model[3:], src)
			b.memmove(mapped[10:], mapped[:n], flags)
			copy(model[10:], model[:n])
			b.drain()
			require.Equal(t, model, mapped, "copies of %d bytes with flags %#x", n, flags)
		}
	}
}

func testLarge(t *testing.T, b backend) {
	const size = 600<<10 + 77
	mapped, path := b.mapNew(t, size)
	model := make([]byte, size)
	check := func(name string) {
		require.NoError(t, b.msync(mapped))
		file, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, bytes.Equal(model, file), name)
	}
	var seed byte
	for name, memset := range b.memsets() {
		seed++
		memset(mapped[5:size-5], seed)
		copy(model[5:], bytes.Repeat([]byte{seed}, size-10))
		check(name)
	}
	for name, copyFn := range b.copies() {
		seed++
		src := random(size-10, seed)
		copyFn(mapped[3:], src)
		copy(model[3:], src)
		check(name)
	}
	for name, move := range b.moves() {
		move(mapped[1001:], mapped[:size-1001])
		copy(model[1001:], model)
		check(name + " upwards")
		move(mapped, mapped[333:])
		copy(model, model[333:])
		check(name + " downwards")
	}
}

func testFlush(t *testing.T, b backend) {
	everyRange(t, b, "flushes", func(mapped, _ []byte, off, n int) {
		b.flush(mapped[off : off+n])
		b.drain()
		b.persist(mapped[off : off+n])
		if err := b.msync(mapped[off : off+n]); err != nil {
			require.NoError(t, err, "Msync of %d bytes at %d", n, off)
		}
	})
	b.flush(nil)
	b.persist(nil)
	assert.NoError(t, b.msync(nil))
}

func testShortDst(t *testing.T, b backend) {
	mapped, _ := b.mapNew(t, window)
	copies := b.copies()
	copies["Memcpy"] = func(dst, src []byte) { b.memcpy(dst, src, 0) }
	copies["Memmove"] = func(dst, src []byte) { b.memmove(dst, src, fallback.MemNoflush) }
	for name, copyFn := range copies {
		assert.PanicsWithValue(t, strings.Replace(b.name, "raw", raw.Backend, 1)+": dst is shorter than src", func() { copyFn(mapped[:line], random(line+1, 1)) }, name)
		assert.Equal(t, make([]byte, window), mapped, name)
	}
}

func testNoAllocation(t *testing.T, b backend) {
	mapped, _ := b.mapNew(t, window)
	assert.Zero(t, testing.AllocsPerRun(20, func() { b.useStackBuffers(mapped) }))
}
