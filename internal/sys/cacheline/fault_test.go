//go:build unix

package cacheline

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// fenced returns three pages, of which only the middle one can be touched.
func fenced(t testing.TB) (all, page []byte) {
	size := os.Getpagesize()
	all, err := unix.Mmap(-1, 0, 3*size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(all)) })
	page = all[size : 2*size]
	require.NoError(t, unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE))
	return all, page
}

// faults reports whether fn ends in a memory fault that was recovered.
func faults(fn func()) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		r := recover()
		if _, faulted = r.(interface{ Addr() uintptr }); r != nil && !faulted {
			panic(r)
		}
	}()
	fn()
	return false
}

func TestNothingStraysOntoTheNextPage(t *testing.T) {
	_, dst := fenced(t)
	_, src := fenced(t)
	copy(src, aligned(len(src), 1))
	atEachLevel(t, func(t *testing.T) {
		for n := range 3*Size + 2 {
			for _, to := range [][]byte{dst[:n], dst[len(dst)-n:]} {
				for _, from := range [][]byte{src[:n], src[len(src)-n:]} {
					for name, copyFn := range copies {
						clear(to)
						require.False(t, faults(func() { copyFn(to, from) }), "%s of %d bytes", name, n)
						require.Equal(t, from, to)
					}
				}
				require.False(t, faults(func() { Flush(to); Persist(to) }), "flush of %d bytes", n)
			}
		}
	})
}

func TestFaultsAreRecoverable(t *testing.T) {
	all, page := fenced(t)
	forbidden := all[:len(page)]

	f, err := os.Create(filepath.Join(t.TempDir(), "shrunk"))
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, f.Truncate(int64(len(page))))
	shrunk, err := unix.Mmap(int(f.Fd()), 0, len(page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	defer unix.Munmap(shrunk)
	require.NoError(t, f.Truncate(0))

	atEachLevel(t, func(t *testing.T) {
		for name, copyFn := range copies {
			for _, bad := range [][]byte{forbidden, forbidden[1:], shrunk, shrunk[1:]} {
				assert.True(t, faults(func() { copyFn(bad, page[:len(bad)]) }), "%s to a bad page", name)
				assert.True(t, faults(func() { copyFn(page, bad) }), "%s from a bad page", name)
				// Emulators let a flush of a bad page pass, so only survival is asked.
				assert.NotPanics(t, func() { faults(func() { Persist(bad) }) })
			}
			clear(page)
			copyFn(page, aligned(len(page), 1))
			assert.Equal(t, aligned(len(page), 1), page, "%s after the faults", name)
		}
	})
}
