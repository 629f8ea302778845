package wal_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestReadOnlyIteratorSeesATruncationAtOnce(t *testing.T) {
	for _, back := range []bool{true, false} {
		dir := testenv.MemDir(t)
		log := openLog(t, dir, wal.Options{})
		appendAll(t, log, make([][]byte, 20))
		var last uint64
		var failure error
		for record, err := range openLog(t, dir, wal.Options{ReadOnly: true}).Records(1) {
			if last, failure = max(last, record.Index), err; back {
				require.NoError(t, log.TruncateBack(5))
			} else {
				require.NoError(t, log.TruncateFront(5))
			}
		}
		if back {
			require.NoError(t, failure)
			assert.EqualValues(t, 4, last)
		} else {
			require.ErrorIs(t, failure, wal.ErrNotFound)
			assert.EqualValues(t, 1, last)
		}
	}
}

func TestIdleReaderKeepsNoDeletedSegmentsSpace(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, wal.Options{})
	appendAll(t, log, sampleRecords(3))
	held, err := vfs.Open(segmentPaths(t, dir)[0], os.O_RDONLY, 0) // on Windows, os.Open would prevent its removal
	require.NoError(t, err)
	defer func() { require.NoError(t, held.Close()) }()
	require.NoError(t, log.Reset(1))
	info, err := held.Stat()
	require.NoError(t, err)
	assert.Zero(t, info.Size())
}
