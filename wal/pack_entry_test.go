package wal_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// Small packs of several epochs share an entry of the sparse index, so a walk to one of their records passes the others.
func TestEveryRecordOfAPackIsAWayIn(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		require.NoError(t, err)
		defer os.RemoveAll(dir)
		p := &smallPacks{dir: dir, keyed: rapid.Bool().Draw(t, "keyed")}
		p.open(t)
		defer func() { _ = p.log.Close() }()

		for i := range rapid.IntRange(2, 5).Draw(t, "batches") {
			batch := lines(fmt.Sprint("batch ", i), rapid.IntRange(3, 6).Draw(t, "records"))
			_, err := p.log.Append(batch...)
			require.NoError(t, err)
			p.records = append(p.records, batch...)
			if rapid.Bool().Draw(t, "cuts") {
				p.records = p.records[:len(p.records)-rapid.IntRange(1, 2).Draw(t, "cut")]
				require.NoError(t, p.log.TruncateBack(uint64(len(p.records))+1))
			}
			if rapid.Bool().Draw(t, "reopens") {
				require.NoError(t, p.log.Close())
				p.open(t)
			}
			p.ends = append(p.ends, uint64(len(p.records))+1)
		}
		for index := range uint64(len(p.records)) {
			p.requireFrom(t, p.log, index+1, uint64(len(p.records))+1)
			p.requireConsumedFrom(t, index+1)
		}
		p.requireBackupTo(t, rapid.SampledFrom(p.ends).Draw(t, "end"))

		first := rapid.Uint64Range(1, uint64(len(p.records))).Draw(t, "first")
		require.NoError(t, p.log.TruncateFront(first))
		require.NoError(t, p.log.Purge(t.Context()))
		p.requireFrom(t, p.log, first, uint64(len(p.records))+1)
	})
}

// smallPacks is a log of records from index 1 on.
type smallPacks struct {
	dir     string
	keyed   bool
	options wal.Options
	log     *wal.Log
	records [][]byte
	ends    []uint64 // of its batches
}

func (p *smallPacks) open(t *rapid.T) {
	p.options = wal.Options{SegmentSize: smallSegment, CacheSize: -1, Logger: quiet}
	p.options = withPacking(p.options, rapid.IntRange(0, packings-1).Draw(t, "packing"), p.keyed)
	var err error
	p.log, err = wal.Open(filepath.Join(p.dir, "log"), &p.options)
	require.NoError(t, err)
}

func (p *smallPacks) requireFrom(t *rapid.T, log *wal.Log, from, next uint64) {
	var got [][]byte
	for record, err := range log.Records(from) {
		require.NoError(t, err)
		got = append(got, record.Data)
	}
	require.Equal(t, p.records[from-1:next-1], got)
	data, err := log.Read(from)
	require.NoError(t, err)
	require.Equal(t, p.records[from-1], data)
	_, err = log.TimeOf(from)
	require.NoError(t, err)
}

func (p *smallPacks) requireConsumedFrom(t *rapid.T, index uint64) {
	consumer, err := p.log.Consumer("reader")
	require.NoError(t, err)
	require.NoError(t, consumer.Seek(index))
	for record, err := range consumer.Follow(context.Background()) {
		require.NoError(t, err)
		require.Equal(t, wal.Record{Index: index, Data: p.records[index-1]}, record)
		break
	}
	require.NoError(t, p.log.RemoveConsumer("reader"))
}

// requireBackupTo also updates the backup to the log's end.
func (p *smallPacks) requireBackupTo(t *rapid.T, end uint64) {
	dir, options := filepath.Join(p.dir, "backup"), p.options
	options.ReadOnly = true
	for i, next := range []uint64{end, uint64(len(p.records)) + 1} {
		require.NoError(t, p.log.Backup(t.Context(), dir, &wal.BackupOptions{Next: next, Update: i > 0}))
		backup, err := wal.Open(dir, &options)
		require.NoError(t, err)
		for from := range next - 1 {
			p.requireFrom(t, backup, from+1, next)
		}
		require.NoError(t, backup.Close())
	}
}
