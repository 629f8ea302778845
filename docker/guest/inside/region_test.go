//go:build inguest && linux

package inside

import (
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/walfile"
)

// checkRegion writes in every way that a Region can, and reads it back through a new mapping.
func checkRegion(t *testing.T, path string, opts pmem.Options, medium pmem.Medium) {
	r, err := pmem.Map(path, &opts)
	require.NoError(t, err)
	require.Equal(t, medium, r.Medium())
	requireAligned(t, r.Bytes())

	// The process id keeps an earlier run's bytes on a device from passing for these.
	data := append([]byte(strconv.Itoa(os.Getpid())), payload(21)...)
	size := int64(len(data))
	offsets := []int64{1, hugePage - 100, r.Size() - size, 16 * page, 32 * page}
	_, err = r.WriteAt(data, offsets[0])
	require.NoError(t, err)
	_, err = r.WriteGather([][]byte{data[:7], data[7:]}, offsets[1])
	require.NoError(t, err)
	require.NoError(t, r.Batch(func(w io.WriterAt) error {
		_, err := w.WriteAt(data, offsets[2])
		return err
	}))
	copy(r.Bytes()[offsets[3]:], data)
	require.NoError(t, r.Persist(offsets[3], size))
	require.NoError(t, r.StoreUint64(offsets[4], binary.NativeEndian.Uint64(data)))
	_, err = r.WriteAt(data[8:], offsets[4]+8)
	require.NoError(t, err)
	_, err = r.WriteAt(data, r.Size()-1)
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.NoError(t, r.Close())

	opts.ReadOnly = true
	r, err = pmem.Map(path, &opts)
	require.NoError(t, err)
	require.Equal(t, medium, r.Medium())
	for _, off := range offsets {
		got := make([]byte, size)
		_, err = r.ReadAt(got, off)
		require.NoError(t, err)
		require.Equal(t, data, got, "at offset %d", off)
	}
	_, err = r.WriteAt(data, 0)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.NoError(t, r.Close())
}

func TestDevdax(t *testing.T) {
	device := setting(t, "PMEM_DEVICE")
	text, err := os.ReadFile(filepath.Join("/sys/bus/dax/devices", filepath.Base(device), "size"))
	require.NoError(t, err)
	size, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	require.NoError(t, err)

	t.Run("libraries", func(t *testing.T) { checkLibraries(t, device, true) })
	t.Run("region", func(t *testing.T) { checkRegion(t, device, pmem.Options{RequirePmem: true}, pmem.MediumPmem) })
	t.Run("the whole device is mapped", func(t *testing.T) {
		for _, asked := range []int64{0, page, size} {
			r, err := pmem.Map(device, &pmem.Options{Size: asked})
			require.NoError(t, err)
			require.Equal(t, size, r.Size())
			require.NoError(t, r.Close())
		}
	})
	t.Run("refusals", func(t *testing.T) {
		_, err := pmem.Map(device, &pmem.Options{Size: size + 1})
		require.ErrorIs(t, err, fs.ErrInvalid)
		_, err = pmem.Map(device, &pmem.Options{Size: size, Excl: true})
		require.ErrorIs(t, err, fs.ErrExist)
		_, err = walfile.Open(device, nil)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.FileExists(t, device)
	})
}
