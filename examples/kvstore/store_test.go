package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

const never = 1 << 40

func open(t *testing.T, dir string, snapshotAfter int64) *Store {
	t.Helper()
	s, err := Open(dir, snapshotAfter, wal.Options{SegmentSize: 64 << 10, MaxRecordSize: 1 << 10})
	require.NoError(t, err)
	return s
}

func TestWritesAreVisibleAndInLogOrder(t *testing.T) {
	dir := testenv.MemDir(t)
	s := open(t, dir, never)
	var group sync.WaitGroup
	for writer := range 16 {
		group.Go(func() {
			for n := range 100 {
				own := fmt.Sprint(writer, "/", n)
				assert.NoError(t, s.Set(fmt.Sprint("contended/", n), own))
				assert.NoError(t, s.Set(own, own))
				value, _ := s.Get(own)
				assert.Equal(t, own, value)
			}
		})
	}
	group.Wait()
	assert.ErrorIs(t, s.Set("refused", strings.Repeat("x", 2<<10)), wal.ErrTooLarge)
	require.NoError(t, s.Delete("0/0"))
	require.NoError(t, s.Close())
	assert.ErrorIs(t, s.Set("late", ""), wal.ErrClosed)

	replayed := open(t, dir, never)
	defer replayed.Close()
	assert.Equal(t, s.All(), replayed.All())
}

func TestFailedSnapshotKeepsTheLog(t *testing.T) {
	dir := testenv.MemDir(t)
	s := open(t, dir, 0)
	require.NoError(t, os.Mkdir(s.snapshotPath+".tmp", 0o700))
	require.NoError(t, s.Set("key", "value"))
	assert.ErrorContains(t, s.Close(), "snapshot.tmp")

	s = open(t, dir, never)
	defer s.Close()
	assert.Equal(t, map[string]string{"key": "value"}, s.All())
}

func TestRefusesWhatWouldLoseData(t *testing.T) {
	rewrite := func(path string, edit func(*snapshot)) error {
		snap, err := readSnapshot(path)
		if err != nil {
			return err
		}
		edit(&snap)
		return writeSnapshot(path, snap)
	}
	for want, damage := range map[string]func(path string) error{
		"snapshot is missing": os.Remove,
		"snapshot is damaged": func(path string) error { return os.Truncate(path, 25) },
		"another log":         func(path string) error { return rewrite(path, func(s *snapshot) { s.logID = "other" }) },
		"different times":     func(path string) error { return rewrite(path, func(s *snapshot) { s.index++ }) },
	} {
		s := open(t, testenv.MemDir(t), 0)
		require.NoError(t, s.Set("key", "value"))
		require.NoError(t, s.Close())
		require.NoError(t, damage(s.snapshotPath))
		_, err := Open(filepath.Dir(s.snapshotPath), never, wal.Options{})
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryByteOfASnapshotIsChecked(t *testing.T) {
	want := snapshot{logID: "id", index: 7, data: map[string]string{"": "", "key": "\xff"}}
	var file strings.Builder
	require.NoError(t, want.encode(&file))
	content := []byte(file.String())
	got, err := decodeSnapshot(content)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	for i := range content {
		_, err = decodeSnapshot(content[:i])
		assert.Error(t, err, "cut at %d", i)
		flipped := slices.Clone(content)
		flipped[i] ^= 1
		_, err = decodeSnapshot(flipped)
		assert.Error(t, err, "flipped at %d", i)
	}
}

func TestRefusesASnapshotWithoutItsLog(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, writeSnapshot(filepath.Join(dir, "snapshot"), snapshot{index: 1}))
	_, err := Open(dir, never, wal.Options{})
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.NoDirExists(t, filepath.Join(dir, "log"))
}
