package walfile_test

import (
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/walfile"
)

const size = 10_000

// eachMethod gives test a new file under each method; PmemDrain on forced pmem.
func eachMethod(t *testing.T, test func(t *testing.T, f *walfile.File, path string)) {
	for _, m := range walfile.Methods() {
		t.Run(m.String(), func(t *testing.T) {
			force, medium := "", pmem.MediumFile
			if m == walfile.PmemDrain {
				force, medium = "1", pmem.MediumForced
			}
			if !testenv.WithForce(t, force) {
				return
			}
			path := filepath.Join(t.TempDir(), "é file")
			f, err := walfile.Create(path, size, &walfile.Options{Method: m})
			if (m == walfile.FsyncDirect || m == walfile.OpenDirect) && !takesDirect(t) {
				t.Skip(err)
			}
			require.NoError(t, err)
			defer f.Close()
			require.Equal(t, m, f.Method())
			require.Equal(t, medium, f.Medium())
			test(t, f, path)
		})
	}
}

func takesDirect(t *testing.T) bool {
	f, err := vfs.Open(filepath.Join(t.TempDir(), "trial"), os.O_RDWR|os.O_CREATE|vfs.Direct, 0o600)
	return err == nil && f.Close() == nil
}

func requireContent(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestWriteThenReadOnly(t *testing.T) {
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		want := make([]byte, size)
		requireContent(t, path, want)
		for _, off := range []int64{size - 5, 4094, 0, 8190} {
			n, err := f.WriteGather([][]byte{[]byte("he"), []byte("llo")}, off)
			require.NoError(t, err)
			require.Equal(t, copy(want[off:], "hello"), n)
		}
		require.NoError(t, f.DropCache(0, size))
		require.NoError(t, f.Sync())
		require.NoError(t, f.Close())

		for _, m := range []walfile.Method{f.Method(), walfile.Auto} {
			reader, err := walfile.Open(path, &walfile.Options{Method: m, ReadOnly: true})
			require.NoError(t, err)
			_, err = reader.WriteAt([]byte("x"), 0)
			assert.ErrorIs(t, err, fs.ErrPermission)
			assert.NoError(t, reader.Sync())
			got, err := io.ReadAll(io.NewSectionReader(reader, 0, math.MaxInt64))
			require.NoError(t, err)
			assert.Equal(t, want, got)
			require.NoError(t, reader.Close())
		}
		requireContent(t, path, want)
	})
}

func TestBadRangeChangesNothing(t *testing.T) {
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		for _, off := range []int64{-1, size - 1, size + 1, math.MaxInt64, math.MinInt64} {
			_, writeErr := f.WriteAt([]byte("ab"), off)
			_, gatherErr := f.WriteGather([][]byte{{1}, {2}}, off)
			for _, err := range []error{writeErr, gatherErr, f.DropCache(off, 2), f.DropCache(0, -1)} {
				assert.ErrorIs(t, err, fs.ErrInvalid)
				assert.ErrorContains(t, err, path)
			}
		}
		_, err := f.ReadAt(make([]byte, 1), -1)
		assert.ErrorIs(t, err, fs.ErrInvalid)
		requireContent(t, path, make([]byte, size))

		_, err = f.WriteAt([]byte("a"), size-1)
		assert.NoError(t, err, "a refused call is not final")
		assert.NoError(t, f.Sync())
	})
}

func TestShrunkenFileIsAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not shrink a mapped file")
	}
	eachMethod(t, func(t *testing.T, f *walfile.File, path string) {
		require.NoError(t, os.Truncate(path, 0))
		_, err := f.ReadAt(make([]byte, 10), 5000)
		assert.ErrorContains(t, err, path)
		assert.NotErrorIs(t, err, io.EOF)
		if f.Method() == walfile.Msync || f.Method() == walfile.PmemDrain {
			_, err = f.WriteAt([]byte("a"), 5000)
			assert.ErrorContains(t, err, path)
			assert.Error(t, f.Sync())
		}
	})
}
