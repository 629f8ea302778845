package wal_test

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestFailedBackgroundSyncIsReported(t *testing.T) {
	for name, next := range map[string]func(*wal.Log) error{
		"Close":        (*wal.Log).Close,
		"TruncateBack": func(log *wal.Log) error { return log.TruncateBack(1) },
		"Reset":        func(log *wal.Log) error { return log.Reset(9) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, failed := testenv.MemDir(t), make(chan struct{})
			var armed atomic.Bool
			spyfs.Intercept(t, dir, func(call spyfs.Call) error {
				if call.Op == "syncdir" && armed.Swap(false) {
					close(failed)
					return syscall.EIO
				}
				return nil
			})
			log := openLog(t, dir, wal.Options{})
			appendAll(t, log, sampleRecords(1))
			armed.Store(true)
			appendAll(t, log, [][]byte{make([]byte, smallSegment/2)}) // which starts on the next segment
			<-failed
			err := next(log)
			require.ErrorIs(t, err, wal.ErrFailed)
			require.ErrorIs(t, err, syscall.EIO)
		})
	}
}

func TestVerifyReportsDamageWhileTheFrontKeepsMoving(t *testing.T) {
	dir, records := storedLog(t, true)
	path, offset := placeOf(t, dir, records[69])
	xorByte(t, path, offset+40, 1)
	log := openLog(t, dir, wal.Options{})

	var trimming atomic.Bool
	var first uint64
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		// Verify opens each segment as it comes to it.
		if call.Op != "open" || trimming.Swap(true) {
			return nil
		}
		defer trimming.Store(false)
		first = min(first+1, 100)
		return log.TruncateFront(first)
	})
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.Len(t, report.Damage, 1)
	require.EqualValues(t, 70, report.Damage[0].Index)
}
