package sqlitevfs_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/sqlitevfs"
)

const (
	addRow    = "INSERT INTO t (v) VALUES (1);"
	emptyWAL  = "PRAGMA wal_checkpoint(TRUNCATE);"
	countRows = "SELECT count(*) FROM t"
)

func requireRefused(t *testing.T, c enginetest.Config, why string) {
	t.Helper()
	_, err := openStore(c)
	require.ErrorIs(t, err, sqlitevfs.ErrWALDir)
	require.ErrorContains(t, err, why)
}

func replaceLink(t *testing.T, c enginetest.Config, wal string) {
	data, err := os.ReadFile(wal)
	require.NoError(t, err)
	require.NoError(t, os.Remove(pathOf(c)+"-wal"))
	require.NoError(t, os.WriteFile(pathOf(c)+"-wal", data, 0o600))
}

func TestACopyOfBothDirectoriesTakesOnlyItsOwnWAL(t *testing.T) {
	for _, before := range []string{addRow, addRow + emptyWAL} {
		for _, after := range []string{emptyWAL, emptyWAL + addRow} {
			original, copied := apart(t), apart(t)
			conn := connect(t, original, before+addRow)
			data := copyDir(t, original.Dir)
			data.restore(t, copied.Dir)
			copyDir(t, original.WALDir).restore(t, copied.WALDir)
			require.NoError(t, conn.Exec(after))

			own := filepath.Join(copied.WALDir, data.walName())
			requireRefused(t, copied, "a copy of "+strconv.Quote(own))
			replaceLink(t, copied, filepath.Join(original.WALDir, data.walName()))
			requireRefused(t, copied, "a copy of "+strconv.Quote(own))
			replaceLink(t, copied, own)
			assert.Equal(t, "2", text(t, connect(t, copied), countRows))
			connect(t, copied, emptyWAL+addRow)
			assert.Equal(t, "3", text(t, connect(t, copied), countRows))
		}
	}
}

func TestACopyThatFollowedTheLinkOpens(t *testing.T) {
	for _, plainFirst := range []bool{false, true} {
		original := apart(t)
		copied := enginetest.Config{Dir: testenv.MemDir(t), WALDir: original.WALDir}
		conn := connect(t, original, addRow+emptyWAL)
		copyDir(t, original.Dir).restore(t, copied.Dir)
		replaceLink(t, copied, pathOf(original)+"-wal")
		require.NoError(t, conn.Exec(addRow))
		if plainFirst {
			require.NoError(t, connect(t, enginetest.Config{Dir: copied.Dir, Plain: true}).Close())
		}
		assert.Equal(t, "1", text(t, connect(t, copied), countRows))
	}
}

func TestAMissingLinkIsRefused(t *testing.T) {
	for _, before := range []string{addRow, addRow + emptyWAL} {
		c := apart(t)
		conn := connect(t, c, before+addRow)
		data, wals := copyDir(t, c.Dir), copyDir(t, c.WALDir)
		require.NoError(t, conn.Close())
		wal := filepath.Join(c.WALDir, data.walName())
		wals.restore(t, c.WALDir)
		data.files.Write(t, c.Dir)
		requireRefused(t, c, strconv.Quote(wal))

		if before != addRow {
			elsewhere := enginetest.Config{Dir: testenv.MemDir(t), WALDir: c.WALDir}
			data.files.Write(t, elsewhere.Dir)
			requireRefused(t, elsewhere, "is missing")
			require.NoError(t, os.Remove(pathOf(elsewhere)+"-wal-stamp"))
			assert.Equal(t, "1", text(t, connect(t, elsewhere), countRows))
		}
		require.NoError(t, os.Symlink(wal, pathOf(c)+"-wal"))
		assert.Equal(t, "2", text(t, connect(t, c), countRows))
	}
}
