package walfile_test

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/walfile"
)

func TestGrowKeepsWhatWasWrittenAndAddsZeros(t *testing.T) {
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		renamed := path + ".renamed"
		if f.Method() == walfile.Msync || f.Method() == walfile.PmemDrain {
			renamed = path // Windows renames no mapped file
		}
		require.NoError(t, walfile.Rename(path, renamed))
		want := make([]byte, size)
		for _, grown := range []int{size + 1, 1 << 16, 1<<16 + 700, 5<<20 + 3} {
			end := bytes.Repeat([]byte{byte(len(want)) | 1}, 5000)
			_, err := f.WriteAt(end, int64(len(want)-len(end)))
			require.NoError(t, err)
			copy(want[len(want)-len(end):], end)

			require.NoError(t, f.Grow(int64(grown)))
			require.NoError(t, f.Grow(1), "it never shrinks")
			require.EqualValues(t, grown, f.Size())
			want = append(want, make([]byte, grown-len(want))...)
			got, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size()))
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, got))
		}
		require.NoError(t, f.Sync())
		got, err := os.ReadFile(renamed)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got))
	})
}

func TestGrowBesideOtherCalls(t *testing.T) {
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		const writers, records, recordSize = 4, 12, 9001
		var group sync.WaitGroup
		for w := range writers {
			group.Go(func() {
				record, got := bytes.Repeat([]byte{byte(w + 1)}, recordSize), make([]byte, recordSize)
				for i := range records {
					off := int64(i*writers+w) * recordSize
					assert.NoError(t, f.GrowFor(off+recordSize))
					_, err := f.WriteAt(record, off)
					assert.NoError(t, err)
					assert.NoError(t, f.Sync())
					_, err = f.ReadAt(got, off)
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(record, got))
				}
			})
		}
		group.Wait()
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Less(t, len(got), 2*writers*records*recordSize)
		for i := range writers * records {
			require.Equal(t, recordSize, bytes.Count(got[i*recordSize:][:recordSize], []byte{byte(i%writers + 1)}), "record %d", i)
		}
	})
}

func TestGrowKeepsAnotherWritersBytes(t *testing.T) {
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		other, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		_, err = other.WriteString("theirs")
		require.NoError(t, err)
		require.NoError(t, other.Close())

		require.NoError(t, f.Grow(size+3))
		require.NoError(t, f.Grow(size+8))
		got := make([]byte, 8)
		_, err = f.ReadAt(got, size)
		require.NoError(t, err)
		assert.Equal(t, "theirs\x00\x00", string(got))
	})
}

func TestGrowRefusals(t *testing.T) {
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		require.ErrorIs(t, f.Grow(-1), fs.ErrInvalid)
		require.ErrorIs(t, f.Grow(walfile.MaxSize+1), fs.ErrInvalid)
		require.ErrorIs(t, f.GrowFor(1<<63-1), fs.ErrInvalid)

		reader, err := walfile.Open(path, &walfile.Options{ReadOnly: true})
		require.NoError(t, err)
		require.ErrorIs(t, reader.Grow(2*size), fs.ErrPermission)
		require.NoError(t, reader.Close())

		if os.Truncate(path, 1) == nil { // Windows shrinks no mapped file
			require.ErrorContains(t, f.Grow(2*size), "has shrunk")
		}
		assert.EqualValues(t, size, f.Size())
		require.NoError(t, f.Close())
		assert.ErrorIs(t, f.Grow(2*size), fs.ErrClosed)
	})
}
