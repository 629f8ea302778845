package wal_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// What testdata/v2/log.zip holds. Neither it nor these may ever change.
const (
	v2First = 15
	v2Next  = 1<<40 + 20
)

var v2Gaps = []wal.Range{
	{First: 15, Next: 20}, {First: 50, Next: 51}, {First: 251, Next: 370}, {First: 501, Next: 1 << 40}, {First: 1<<40 + 10, Next: v2Next},
}

func v2Record(index uint64) []byte {
	size := int(index%7)*150 + 20
	return bytes.Repeat(fmt.Appendf(nil, "record %d;", index), size)[:size]
}

func requireV2(t *testing.T, log *wal.Log, next uint64) {
	t.Helper()
	require.Equal(t, [2]uint64{v2First, next}, boundsOf(log))
	var gaps []wal.Range
	for index := uint64(v2First); index < next; {
		for record, err := range log.Records(index) {
			read, readErr := log.Read(index)
			require.Equal(t, err, readErr)
			if gap := new(wal.GapError); errors.As(err, &gap) {
				gaps, index = append(gaps, wal.Range(*gap)), gap.Next
				break
			}
			require.NoError(t, err)
			require.Equal(t, wal.Record{Index: index, Data: v2Record(index)}, record)
			require.Equal(t, record.Data, read)
			index++
		}
	}
	require.Equal(t, v2Gaps, gaps)
	cursor, _ := log.Meta("cursor")
	require.Equal(t, "15", string(cursor))
}

func TestVersion2LogIsReadAndContinued(t *testing.T) {
	onEachMedium(t, func(t *testing.T, _ string) {
		archive, err := zip.OpenReader("testdata/v2/log.zip")
		require.NoError(t, err)
		defer archive.Close()
		dir := testenv.MemDir(t)
		require.NoError(t, os.CopyFS(dir, archive))
		requireV2(t, openLog(t, dir, wal.Options{ReadOnly: true}), v2Next)
		requireFlawless(t, dir)

		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		for i := range uint64(150) {
			_, err := log.Append(v2Record(v2Next + i))
			require.NoError(t, err)
		}
		require.NoError(t, log.Close())
		requireV2(t, openLog(t, dir, wal.Options{}), v2Next+150)
		requireFlawless(t, dir)
	})
}
