package wal_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

func TestMaxSizeIsExact(t *testing.T) {
	onDiskAndPmem(t, func(t *testing.T, dir string) {
		opts, record := wal.Options{MaxSize: 3 * 136}, make([]byte, 100) // 100+32, rounded up to 8
		log := openLog(t, dir, opts)
		_, err := log.Append(record, record, record, nil)
		require.ErrorIs(t, err, wal.ErrTooLarge)
		for round := range uint64(3) {
			last, err := log.Append(record, record, record)
			require.NoError(t, err)
			assert.Equal(t, 3*round+3, last, "a refused call took an index")

			require.NoError(t, log.Close())
			log = openLog(t, dir, opts)
			assert.Equal(t, opts.MaxSize, log.Stats().LiveBytes)
			_, err = log.Append(nil)
			require.ErrorIs(t, err, wal.ErrFull)
			require.NoError(t, log.TruncateFront(last+1))
		}
	})
}

func TestIndexesDoNotWrap(t *testing.T) {
	dir := t.TempDir()
	log := openLog(t, dir, wal.Options{})
	require.NoError(t, log.Reset(math.MaxUint64-1))
	last, err := log.Append([]byte("last"))
	require.NoError(t, err)
	_, err = log.Append([]byte("one too many"))
	require.ErrorIs(t, err, wal.ErrTooLarge)
	require.NoError(t, log.Close())

	data, err := openLog(t, dir, wal.Options{}).Read(last)
	require.NoError(t, err)
	assert.Equal(t, "last", string(data))
}
