package pmem_test

import (
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raw"
	"github.com/pmemkit/pmem/walfile"
)

const (
	pieceSize  = 64
	gatherSpan = 4 << 20
)

type durableWrite struct {
	name string
	at   func(off int64) error
}

// durableWrites returns each way to write count pieces, after one write of as many bytes to compare it with.
// Extents and batches leave a gap after each piece, so that the pieces cannot be merged.
func durableWrites(tb testing.TB, count int) []durableWrite {
	dir := testenv.MemDir(tb)
	region, err := pmem.Map(filepath.Join(dir, "region"), &pmem.Options{Size: gatherSpan})
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = region.Close() })
	if region.Medium() == pmem.MediumFile {
		tb.Skip("this needs PMEM_IS_PMEM_FORCE=1")
	}
	file, err := walfile.Create(filepath.Join(dir, "file"), gatherSpan, &walfile.Options{Populate: true})
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = file.Close() })

	data := region.Bytes()
	clear(data) // takes the page faults
	whole := make([]byte, count*pieceSize)
	pieces := slices.Collect(slices.Chunk(whole, pieceSize))
	extents := make([]pmem.Extent, count)
	return []durableWrite{
		{"walfile/WriteAt", func(off int64) error { return errorOf(file.WriteAt(whole, off)) }},
		{"walfile/WriteGather", func(off int64) error { return errorOf(file.WriteGather(pieces, off)) }},
		{"Region/WriteAt", func(off int64) error { return errorOf(region.WriteAt(whole, off)) }},
		{"Region/WriteGather", func(off int64) error { return errorOf(region.WriteGather(pieces, off)) }},
		{"Region/PersistExtents", func(off int64) error {
			for i, piece := range pieces {
				extents[i] = pmem.Extent{Off: off + int64(2*i*pieceSize), Len: pieceSize}
				copy(data[extents[i].Off:], piece)
			}
			return region.PersistExtents(extents...)
		}},
		{"Region/Batch", func(off int64) error {
			return region.Batch(func(w io.WriterAt) error {
				for i, piece := range pieces {
					if _, err := w.WriteAt(piece, off+int64(2*i*pieceSize)); err != nil {
						return err
					}
				}
				return nil
			})
		}},
		{"raw/MemcpyPersist", func(off int64) error {
			raw.MemcpyPersist(data[off:], whole)
			return nil
		}},
		{"raw/GatherPersist", func(off int64) error {
			raw.GatherPersist(data[off:], pieces)
			return nil
		}},
	}
}

func TestPiecesShareOneCallIntoC(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	var want int64
	if pmem.Backend == "libpmem" {
		want = 1
	}
	for _, count := range []int{1, 16, 17, 500} {
		for _, write := range durableWrites(t, count) {
			before := runtime.NumCgoCall()
			err := write.at(0)
			calls := runtime.NumCgoCall() - before
			require.NoError(t, err)
			assert.Equal(t, want, calls, "%s of %d pieces", write.name, count)
		}
	}
}

// BenchmarkGather compares 16 pieces of 64 bytes with one write of 1 KiB.
func BenchmarkGather(b *testing.B) {
	const count = 16
	for _, write := range durableWrites(b, count) {
		b.Run(write.name, func(b *testing.B) {
			b.SetBytes(count * pieceSize)
			b.ReportAllocs()
			for off := int64(0); b.Loop(); off = (off + 2*count*pieceSize) % gatherSpan {
				if err := write.at(off); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
