package wal_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// A recycled file can come back under the number that it had, with a header that is valid but for its salt.
func TestReadersLeaveASegmentAloneUntilItIsMade(t *testing.T) {
	dir, spy := testenv.MemDir(t), new(atomic.Pointer[func(spyfs.Call)])
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if hook := spy.Load(); hook != nil {
			(*hook)(call)
		}
		return nil
	})
	log := openLog(t, dir, wal.Options{Method: walfile.Fdatasync, SegmentSize: smallSegment, CacheSize: -1})
	for range 2 {
		appendAll(t, log, [][]byte{make([]byte, 40_000)})
	}
	require.NoError(t, log.TruncateBack(1))
	require.NoError(t, log.Reset(10))
	require.NoError(t, log.Skip(20))
	readers := []*wal.Log{log, openLog(t, dir, wal.Options{ReadOnly: true, CacheSize: -1})}

	var headers atomic.Int32
	hook := func(call spyfs.Call) {
		if call.Op != "write" || call.Off != 0 || !strings.HasSuffix(call.Path, ".wal") {
			return
		}
		headers.Add(1)
		for _, reader := range readers {
			_, err := reader.Read(10)
			assert.ErrorIs(t, err, wal.ErrGap)
			assert.Empty(t, reader.Segments())
		}
	}
	spy.Store(&hook)
	last, err := log.Append([]byte("intact"))
	require.NoError(t, err)
	require.EqualValues(t, 1, headers.Load())
	for _, reader := range readers {
		data, err := reader.Read(last)
		require.NoError(t, err)
		assert.Equal(t, "intact", string(data))
	}
}
