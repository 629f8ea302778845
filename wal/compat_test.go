package wal_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// What testdata/v1/log.zip holds. Neither it nor these may ever change.
const (
	v1ID    = "2991e300306375ff7be8d70746b17bc4"
	v1First = 90
	v1Cut   = 400
	v1Next  = 406
)

func v1Record(index uint64) []byte {
	size, label := int(index*617%2003), "record"
	switch {
	case index%50 == 7:
		size = 0
	case index == 200:
		size = 70_000
	case index >= v1Cut:
		label = "second"
	}
	return bytes.Repeat(fmt.Appendf(nil, "%s %d;", label, index), size)[:size]
}

func unpackV1(t *testing.T) string {
	archive, err := zip.OpenReader("testdata/v1/log.zip")
	require.NoError(t, err)
	defer archive.Close()
	dir := testenv.MemDir(t)
	require.NoError(t, os.CopyFS(dir, archive))
	return dir
}

func requireV1(t *testing.T, log *wal.Log, next uint64) {
	t.Helper()
	require.Equal(t, v1ID, log.Stats().ID)
	require.Equal(t, [2]uint64{v1First, next}, boundsOf(log))
	index := uint64(v1First)
	for record, err := range log.Records(v1First) {
		require.NoError(t, err)
		require.Equal(t, index, record.Index)
		require.True(t, bytes.Equal(v1Record(index), record.Data), "Records, at %d", index)
		read, err := log.Read(index)
		require.NoError(t, err)
		require.True(t, bytes.Equal(v1Record(index), read), "Read(%d)", index)
		index++
	}
	require.Equal(t, next, index)

	meta := map[string]string{}
	for _, key := range log.MetaKeys() {
		value, _ := log.Meta(key)
		meta[key] = string(value)
	}
	require.Equal(t, map[string]string{"empty": "", "vote": "node\x00\xff7"}, meta)
}

func requireFlawless(t *testing.T, dir string) {
	t.Helper()
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.Empty(t, report.Damage)
	require.Empty(t, report.Warnings)
}

func TestVersion1LogIsRead(t *testing.T) {
	dir := unpackV1(t)
	before := contentsByPath(t, dir)
	log := openLog(t, dir, wal.Options{ReadOnly: true})
	requireV1(t, log, v1Next)
	assert.Equal(t, wal.Recovery{Next: v1Next}, log.Recovery())
	assert.Equal(t, walfile.PmemDrain, log.Stats().Method)
	requireFlawless(t, dir)
	assert.True(t, assert.ObjectsAreEqual(before, contentsByPath(t, dir)), "reading changed the files")
}

func TestVersion1LogIsContinued(t *testing.T) {
	onEachMedium(t, func(t *testing.T, _ string) {
		dir := unpackV1(t)
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		assert.Equal(t, wal.Recovery{Next: v1Next}, log.Recovery())
		requireV1(t, log, v1Next)

		var more [][]byte
		for i := range uint64(150) {
			more = append(more, v1Record(v1Next+i))
		}
		appendAll(t, log, more)
		require.NoError(t, log.Close())
		requireV1(t, openLog(t, dir, wal.Options{}), v1Next+150)
		requireFlawless(t, dir)
	})
}

// raiseVersion makes a slot one of the next version, by the fields that every version shares.
func raiseVersion(slot []byte) {
	le := binary.LittleEndian
	le.PutUint32(slot[16:], 4)
	le.PutUint32(slot[8:], crc32.Checksum(slot[12:le.Uint32(slot[12:])], crc32.MakeTable(crc32.Castagnoli)))
}

func TestNewerVersionIsRefusedUntouched(t *testing.T) {
	// An upgrade that was interrupted has reached only one slot.
	for name, offsets := range map[string][]int{"both slots": {0, 8192}, "first slot": {0}, "second slot": {8192}} {
		t.Run(name, func(t *testing.T) {
			dir := unpackV1(t)
			path := filepath.Join(dir, "control")
			control, err := os.ReadFile(path)
			require.NoError(t, err)
			for _, offset := range offsets {
				raiseVersion(control[offset:])
			}
			require.NoError(t, os.WriteFile(path, control, 0o600))
			// Another version may put this file to another use.
			require.NoError(t, os.WriteFile(filepath.Join(dir, "lock"), []byte("version 4"), 0o600))
			before := contentsByPath(t, dir)

			_, verifyErr := wal.Verify(t.Context(), dir, nil)
			_, repairErr := wal.Repair(t.Context(), dir, nil)
			for _, err := range []error{
				openError(t, dir, wal.Options{}), openError(t, dir, wal.Options{ReadOnly: true}), verifyErr, repairErr,
			} {
				assert.ErrorIs(t, err, wal.ErrVersion)
				assert.NotErrorIs(t, err, wal.ErrCorrupt)
				assert.ErrorContains(t, err, "version 4")
			}
			after := contentsByPath(t, dir)
			assert.Equal(t, len(before), len(after)) //nolint:testifylint // Len would print every file
			for path := range before {
				assert.True(t, bytes.Equal(before[path], after[path]), "%s changed", path)
			}
		})
	}
}
