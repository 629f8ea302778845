package pagecache

import (
	"bytes"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // cannot fail
	return b
}

func create(path string, size int64, cache Cache) (*Writer, error) {
	return Create(nil, path, size, vfs.Span{End: size}, 0o600, cache, bytes.Repeat([]byte{0xff}, 4*Page))
}

func TestWriterLeavesZerosWhereItSkips(t *testing.T) {
	for cache, ending := range map[Cache][]string{Drop: {"fdatasync", "drop"}, Keep: {"fdatasync"}} {
		dir := t.TempDir()
		spy, path, want := spyfs.Mount(t, dir), filepath.Join(dir, "file"), make([]byte, 32*Page)
		w, err := create(path, 32*Page, cache)
		require.NoError(t, err)
		for _, put := range []struct{ off, n int }{{5, 10}, {100, 9 * Page}, {10*Page + 1, 7}, {21*Page + 9, 50}} {
			copy(want[put.off:], noise(put.n))
			require.NoError(t, w.Put(noise(put.n), int64(put.off)))
		}
		require.NoError(t, w.Finish())
		require.NoError(t, w.Close())
		assert.Equal(t, ending, spy.TakeOps("fdatasync", "drop"))

		_, err = create(path, Page, cache)
		assert.ErrorIs(t, err, fs.ErrExist)
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got))
	}
}

func TestFinishReportsAFailedWriteOrSync(t *testing.T) {
	for _, op := range []string{"write", "fdatasync"} {
		dir := t.TempDir()
		spyfs.Mount(t, dir).Fail(syscall.EIO, op)
		w, err := create(filepath.Join(dir, "file"), Page, Drop)
		require.NoError(t, err)
		require.NoError(t, w.Put([]byte("data"), 0))
		assert.ErrorIs(t, w.Finish(), syscall.EIO)
		assert.NoError(t, w.Close())
	}
}

func TestReaderTakesWhatMayBeUncachedInWholeBlocks(t *testing.T) {
	dir, want := t.TempDir(), noise(5*Page+100)
	spy, path := spyfs.Mount(t, dir), filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(path, want, 0o600))
	file, err := vfs.Open(path, os.O_RDONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	spy.Fail(syscall.ENOSYS, "mincore")

	r, got := Reader{Cached: file, Direct: file, End: int64(len(want)), Block: make([]byte, 2*Page)}, make([]byte, len(want))
	n, err := r.Read(got[:1000], 10)
	require.NoError(t, err)
	rest, err := r.Read(got[n:], 1010)
	require.NoError(t, err)
	assert.Equal(t, want[10:], got[:n+rest])
	reads := spy.Take("read")
	require.GreaterOrEqual(t, len(reads), 3)
	for i, c := range reads[:3] {
		assert.Equal(t, []int64{int64(i) * 2 * Page, 2 * Page}, []int64{c.Off, c.N})
	}
}

func TestDropBehindReleasesEachTrackedPageOnceInWholePieces(t *testing.T) {
	d := DropBehind{spans: []vfs.Span{{Start: 0, End: Page}, {Start: 3 * Page, End: 2*pieceSize + Page}}}
	release := func(end int64) (spans []vfs.Span) {
		d.Release(end, func(span vfs.Span) { spans = append(spans, span) })
		return spans
	}
	assert.Empty(t, release(pieceSize-1))
	assert.Equal(t, []vfs.Span{{Start: 0, End: Page}, {Start: 3 * Page, End: pieceSize}}, release(pieceSize+Page))
	assert.Equal(t, []vfs.Span{{Start: pieceSize, End: 2*pieceSize + Page}}, release(math.MaxInt64))
	assert.Empty(t, release(math.MaxInt64))
}
