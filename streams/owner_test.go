package streams_test

import (
	"archive/zip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// filesIn returns the contents of each file by its name.
func filesIn(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
	}
	return files
}

func TestOpenRefusesAnotherOwnersLog(t *testing.T) {
	t.Parallel()
	for _, owner := range []string{"", "pmemkit/raftstore"} {
		for _, records := range [][][]byte{nil, {[]byte("a record")}} {
			dir := testenv.MemDir(t)
			log, err := wal.Open(dir, &wal.Options{Owner: owner})
			require.NoError(t, err)
			_, err = log.Append(records...)
			require.NoError(t, errors.Join(err, log.Close()))
			before := filesIn(t, dir)
			for _, readOnly := range []bool{false, true} {
				_, err = streams.Open(dir, &wal.Options{ReadOnly: readOnly})
				assert.ErrorIs(t, err, wal.ErrOwner)
				assert.ErrorContains(t, err, owner)
			}
			assert.Equal(t, before, filesIn(t, dir))
		}
	}
}

// wal would let the first writer have a log that is too old to name its owner.
func TestAnOlderPlainLogIsNotTakenOver(t *testing.T) {
	t.Parallel()
	archive, err := zip.OpenReader("../wal/testdata/v1/log.zip")
	require.NoError(t, err)
	defer archive.Close()
	dir := testenv.MemDir(t)
	require.NoError(t, os.CopyFS(dir, archive))
	before := filesIn(t, dir)
	_, err = streams.Open(dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
	assert.Equal(t, before, filesIn(t, dir))
}

func TestOnlyASetWritesItsLog(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	fill(t, set.Stream("tenant"), 5, 100)
	require.NoError(t, set.Close())
	before := filesIn(t, dir)

	_, err := wal.Open(dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
	assert.ErrorContains(t, err, streams.Owner)
	_, err = wal.Repair(t.Context(), dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
	_, err = streams.Open(dir, &wal.Options{Owner: "mine"})
	assert.ErrorIs(t, err, fs.ErrInvalid)
	assert.Equal(t, before, filesIn(t, dir))
	requireIntact(t, open(t, dir, &wal.Options{Owner: streams.Owner}).Stream("tenant"), 5, 100)
}

func TestARestoredSetGoesOnAndSaysSo(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	set, backup := open(t, filepath.Join(root, "set"), small()), filepath.Join(root, "backup")
	fill(t, set.Stream("tenant"), 5, 100)
	require.NoError(t, set.Backup(t.Context(), backup, nil))
	assert.False(t, set.Recovery().RolledBack)

	before := filesIn(t, backup)
	_, err := streams.Open(backup, &wal.Options{RefuseRollback: true})
	assert.ErrorIs(t, err, wal.ErrRolledBack)
	assert.Equal(t, before, filesIn(t, backup))

	for range 2 {
		set = open(t, backup, small())
		assert.True(t, set.Recovery().RolledBack)
		fill(t, set.Stream("tenant"), 1, 100)
		require.NoError(t, set.Close())
	}
	require.NoError(t, wal.AcceptRollback(backup, nil))
	set = open(t, backup, small())
	assert.False(t, set.Recovery().RolledBack)
	requireIntact(t, set.Stream("tenant"), 7, 100)
}
