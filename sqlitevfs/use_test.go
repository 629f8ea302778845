package sqlitevfs_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestSettingsAndCopies(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	const (
		insert = "INSERT INTO t (v) VALUES (randomblob(100000));"
		count  = "SELECT count(*) FROM t"
	)
	for _, setting := range []string{
		"PRAGMA locking_mode = EXCLUSIVE",
		"PRAGMA journal_mode = delete; PRAGMA page_size = 512; VACUUM; PRAGMA journal_mode = wal",
		"PRAGMA journal_mode = delete; PRAGMA page_size = 65536; VACUUM; PRAGMA journal_mode = wal",
		"PRAGMA journal_size_limit = 0; PRAGMA wal_autocheckpoint = 1",
	} {
		for _, c := range []enginetest.Config{beside(t), apart(t)} {
			conn := connect(t, c, insert+setting, insert+insert)
			crashed, vacuumed, backup := beside(t), beside(t), beside(t)
			for _, suffix := range []string{"", "-wal"} {
				data, err := os.ReadFile(pathOf(c) + suffix)
				require.NoError(t, errors.Join(err, os.WriteFile(pathOf(crashed)+suffix, data, 0o600)))
			}
			require.NoError(t, conn.Exec("VACUUM INTO "+sqlite3.Quote(pathOf(vacuumed))))
			require.NoError(t, conn.Backup("main", pathOf(backup)))
			for _, copied := range []enginetest.Config{crashed, vacuumed, backup} {
				copied.Plain = true
				assert.Equal(t, "3", text(t, connect(t, copied), count), setting)
			}
		}
	}
}

func TestAReadOnlyConnectionSeesTheWAL(t *testing.T) {
	rig := newRig(apart(t))
	require.Empty(t, rig.Run(t, 10))
	uri, err := uriOf(rig.Config)
	require.NoError(t, err)
	conn, err := sqlite3.Open(strings.Replace(uri, "?", "?mode=ro&", 1))
	require.NoError(t, err)
	assert.Equal(t, "1", text(t, conn, "SELECT count(*) >= 10 FROM t"))
	require.NoError(t, conn.Close())
	require.Empty(t, rig.Run(t, 0))
}

func TestConnectionsOpenAndCloseAtOnce(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	c := apart(t)
	require.NoError(t, open(t, c).Close())
	uri, err := uriOf(c)
	require.NoError(t, err)
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 10 {
				if conn, err := sqlite3.Open(uri); assert.NoError(t, err) {
					assert.NoError(t, errors.Join(conn.Exec("INSERT INTO t (v) VALUES (1)"), conn.Close()))
				}
			}
		})
	}
	users.Wait()
	conn := connect(t, c)
	assert.Equal(t, "40", text(t, conn, "SELECT count(*) FROM t"))
	wals, err := filepath.Glob(filepath.Join(c.WALDir, "*-wal"))
	require.NoError(t, err)
	assert.Len(t, wals, 1)
}

func TestThePagesSnippetsAreTheExamples(t *testing.T) {
	enginetest.CheckSnippets(t, "../docs/pebble-sqlite.md", "example_test.go", "../pebblefs/example_test.go")
}
