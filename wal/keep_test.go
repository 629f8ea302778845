package wal_test

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestRecordsMayBeKeptAndAppendedTo(t *testing.T) {
	want := sampleRecords(5000)
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	appendAll(t, log, want)
	for _, records := range []iter.Seq2[wal.Record, error]{log.Records(1), log.Follow(t.Context(), 1)} {
		var kept [][]byte
		for record, err := range records {
			require.NoError(t, err)
			if kept = append(kept, record.Data); len(kept) == len(want) {
				break
			}
		}
		for i := range kept {
			_ = append(kept[i], "more"...)
		}
		require.True(t, slices.EqualFunc(want, kept, bytes.Equal))
	}
}

func TestScanAllocatesNothingForARecord(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	appendAll(t, log, kilos(2000))
	var total int
	allocations := allocationsOf(func() {
		for record, err := range log.Scan(1) {
			if err == nil {
				total += len(record.Data)
			}
		}
	})
	assert.Equal(t, 2000*kiloSize, total)
	assert.Less(t, allocations, int64(500))
}

func TestCutBelowAWaitingFollower(t *testing.T) {
	for name, c := range map[string]struct {
		from, next uint64 // next is the first index that it gets, or 0 for ErrTruncated
		cut        func(*wal.Log) error
	}{
		"at the end":         {6, 0, func(l *wal.Log) error { return l.TruncateBack(3) }},
		"past the end":       {9, 0, func(l *wal.Log) error { return l.TruncateBack(5) }},
		"a Reset":            {6, 0, func(l *wal.Log) error { return l.Reset(6) }},
		"a gap is no cut":    {9, 9, func(l *wal.Log) error { return l.Skip(7) }},
		"a cut that is none": {6, 6, func(l *wal.Log) error { return l.TruncateBack(6) }},
	} {
		for _, readOnly := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", readOnly), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					dir := testenv.MemDir(t)
					log := openLog(t, dir, wal.Options{})
					require.NoError(t, log.Skip(2))
					appendAll(t, log, kilos(9))
					require.NoError(t, log.TruncateBack(6)) // before it began
					reader := log
					if readOnly {
						reader = openLog(t, dir, wal.Options{ReadOnly: true})
					}
					records, ended := startFollower(t.Context(), reader, c.from)
					synctest.Wait()
					require.NoError(t, c.cut(log))
					appendAll(t, log, kilos(9))
					if c.next == 0 {
						require.ErrorIs(t, receive(t, ended), wal.ErrTruncated)
					} else {
						require.Equal(t, c.next, receive(t, records).Index)
					}
				})
			})
		}
	}
}
