package pebblefs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pebblefs"
)

// Memtables start small and double, so the first WALs use little of their room.
func TestACheckpointIsAsLargeAsPlainPebbles(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	sizes := map[bool]int64{}
	for _, plain := range []bool{true, false} {
		dir, walDir := newDirs(t)
		o := options(walDir)
		o.MemTableSize = 8 << 20
		s := openAs(t, plain, dir, o)
		write(t, s, 1, 1000)
		require.NoError(t, s.Checkpoint(dir+".checkpoint"))
		require.NoError(t, s.Close())
		names := logs(t, dir+".checkpoint")
		require.Greater(t, len(names), 1)
		for _, name := range names {
			info, err := os.Stat(filepath.Join(dir+".checkpoint", name))
			require.NoError(t, err)
			sizes[plain] += info.Size()
		}
		assert.Equal(t, 1000, countAndClose(t, open(t, dir+".checkpoint", options(""))))
	}
	assert.Equal(t, sizes[true], sizes[false])
}

func TestACheckpointOpensOnlyApartFromItsOriginal(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for _, plain := range []bool{false, true} {
		t.Run(fmt.Sprint("plain ", plain), func(t *testing.T) {
			dir, walDir := newDirs(t)
			checkpoint := dir + ".checkpoint"
			s := openAs(t, plain, dir, options(walDir))
			write(t, s, 1, 10)
			require.NoError(t, s.Checkpoint(checkpoint))
			files := enginetest.ReadFiles(t, checkpoint)
			write(t, s, 11, 20)

			recovering, allowing := options(""), options(walDir)
			recovering.WALRecoveryDirs = []wal.Dir{{FS: vfs.Default, Dirname: walDir}}
			allowing.Unsafe.AllowMissingWALDirs = true
			refuse := func() {
				for _, o := range []*pebble.Options{options(walDir), recovering, allowing} {
					requireRefused(t, checkpoint, o, "another")
				}
			}
			refuse()
			require.NoError(t, s.Close())
			refuse()
			assert.Equal(t, 20, countAndClose(t, open(t, dir, options(walDir))))

			require.NoError(t, os.RemoveAll(walDir))
			for _, own := range []string{"", walDir + "2", walDir} {
				files.Write(t, checkpoint)
				for range 2 {
					assert.Equal(t, 10, countAndClose(t, open(t, checkpoint, options(own))), own)
				}
			}
		})
	}
}

func TestACheckpointOfADatabaseWithNoWALDir(t *testing.T) {
	dir, walDir := newDirs(t)
	s := open(t, dir, options(""))
	write(t, s, 1, 10)
	require.NoError(t, s.Checkpoint(dir+".checkpoint"))
	require.NoError(t, s.Close())

	_, strangers := written(t, true)
	for range 2 {
		_, err := pebblefs.Open(dir, options(strangers), nil)
		require.ErrorIs(t, err, pebblefs.ErrWALDir)
	}
	for range 2 {
		assert.Equal(t, 10, countAndClose(t, open(t, dir+".checkpoint", options(walDir))))
	}
}
