package streams_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestAnEncryptedSetIsHealedAndChangesItsKey(t *testing.T) {
	for _, compression := range []wal.Compression{0, wal.S2, wal.Zstd} {
		dir, backup := filepath.Join(testenv.MemDir(t), "set"), filepath.Join(testenv.MemDir(t), "backup")
		set := open(t, dir, &wal.Options{SegmentSize: smallSegment, Compression: compression, Key: packing.Key(0)})
		require.NoError(t, set.Backup(t.Context(), backup+".empty", nil))
		fill(t, set.Stream("s"), 200, 1000)
		require.NoError(t, set.Close())
		for _, wrong := range []wal.Options{{}, {ReadOnly: true}, {Key: packing.Key(1)}} {
			for _, path := range []string{dir, backup + ".empty"} {
				_, err := streams.Open(path, &wrong)
				require.ErrorIs(t, err, wal.ErrKey)
			}
		}

		log, err := wal.Open(dir, &wal.Options{ReadOnly: true})
		require.NoError(t, err)
		require.NoError(t, log.Backup(t.Context(), backup, nil))
		file, err := os.OpenFile(filepath.Join(dir, filepath.Base(log.Segments()[0].Path)), os.O_WRONLY, 0)
		require.NoError(t, err)
		require.NoError(t, log.Close())
		_, err = file.WriteAt(make([]byte, 100), 10_000)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		report, err := wal.Salvage(t.Context(), dir, nil, &wal.SalvageOptions{From: []string{backup}})
		require.NoError(t, err)
		require.NotEmpty(t, report.Healed)
		require.Empty(t, report.Lost)

		set = open(t, dir, &wal.Options{Key: packing.Key(1), OldKeys: [][]byte{packing.Key(0)}})
		require.Len(t, set.Stats().Log.Keys, 2)
		require.NoError(t, set.Purge(t.Context()))
		require.Equal(t, []string{wal.KeyID(packing.Key(1))}, set.Stats().Log.Keys)
		require.NoError(t, set.Close())
		requireIntact(t, open(t, dir, &wal.Options{Key: packing.Key(1)}).Stream("s"), 200, 1000)
	}
}
