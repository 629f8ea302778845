//go:build inguest && linux

package inside

import (
	"bytes"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const bufferSize = 1 << 20

func TestDevdaxBuffer(t *testing.T) {
	device, disk := setting(t, "PMEM_DEVICE"), setting(t, "DISK_DIR")
	region, err := pmem.Map(device, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, region.Close()) }()
	fill := func(t *testing.T, data []byte) {
		_, err := region.WriteAt(data, 0)
		require.NoError(t, err)
	}
	opts := logOptions(walfile.Auto)
	opts.BufferPath, opts.BufferSize, opts.SegmentSize, opts.RequirePmem = device, bufferSize, 2*bufferSize, true

	t.Run("other data is refused and untouched, until it is zeroed", func(t *testing.T) {
		dir := newDir(t, disk)
		for _, at := range []int{0, page, bufferSize - 1} {
			data := make([]byte, bufferSize)
			data[at] = 1
			fill(t, data)
			_, err := wal.Open(dir, opts)
			require.ErrorIs(t, err, fs.ErrExist)
			require.ErrorContains(t, err, device)
			require.True(t, bytes.Equal(data, region.Bytes()[:bufferSize]), "the device with data at %d was changed", at)
		}

		beyond := payload(22)
		fill(t, append(make([]byte, bufferSize), beyond...))
		log, err := wal.Open(dir, opts)
		require.NoError(t, err)
		stats := log.Stats()
		require.NoError(t, log.Close())
		require.Equal(t, pmem.MediumPmem, stats.Medium)
		require.Equal(t, "pmem_drain", stats.Buffer.Method)
		require.True(t, stats.PowerSafe)
		require.Equal(t, beyond, region.Bytes()[bufferSize:][:len(beyond)])
	})

	t.Run("a second log is locked out", func(t *testing.T) {
		fill(t, make([]byte, bufferSize))
		log, err := wal.Open(newDir(t, disk), opts)
		require.NoError(t, err)
		defer func() { require.NoError(t, log.Close()) }()
		_, err = wal.Open(newDir(t, disk), opts)
		require.ErrorIs(t, err, wal.ErrLocked)
	})

	t.Run("a read-only log reads through the device", func(t *testing.T) {
		fill(t, make([]byte, bufferSize))
		dir := newDir(t, disk)
		log, err := wal.Open(dir, opts)
		require.NoError(t, err)
		defer func() { require.NoError(t, log.Close()) }()
		reader, err := wal.Open(dir, &wal.Options{ReadOnly: true, Logger: opts.Logger})
		require.NoError(t, err)
		defer func() { require.NoError(t, reader.Close()) }()
		require.Equal(t, device, reader.Stats().Buffer.Path)

		var fromRing int
		for n := uint64(1); n <= 100; n++ {
			_, err := log.Append(payload(n))
			require.NoError(t, err)
			var got [][]byte
			for r, err := range reader.Records(n) {
				require.NoError(t, err)
				got = append(got, bytes.Clone(r.Data))
			}
			require.Equal(t, [][]byte{payload(n)}, got)
			// The head is still behind the record, so the segment did not count for it.
			if log.Stats().Buffer.LagRecords > 0 {
				fromRing++
			}
		}
		require.Positive(t, fromRing, "every record had reached its segment")
		t.Logf("%d records were read while in the ring", fromRing)
	})
}
