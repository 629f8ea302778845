package sqlitevfs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/sqlitevfs"
)

func TestRegisterRefusals(t *testing.T) {
	dir := testenv.MemDir(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	assert.ErrorIs(t, sqlitevfs.Register("", nil), fs.ErrInvalid)
	assert.ErrorIs(t, sqlitevfs.Register("os", nil), fs.ErrExist)
	assert.ErrorIs(t, sqlitevfs.Register(dir, &sqlitevfs.Options{WALDir: filepath.Join(dir, "missing")}), fs.ErrNotExist)
	assert.ErrorIs(t, sqlitevfs.Register(dir, &sqlitevfs.Options{WALDir: filepath.Join(dir, "file")}), fs.ErrInvalid)
	assert.ErrorIs(t, sqlitevfs.Register(dir, &sqlitevfs.Options{WALDir: dir, RequirePmem: true}), pmem.ErrNotPmem)
	assert.NoError(t, sqlitevfs.Register(dir, nil))
	assert.ErrorIs(t, sqlitevfs.Register(dir, nil), fs.ErrExist)

	_, err := openStore(enginetest.Config{Dir: dir, RequirePmem: true})
	assert.ErrorIs(t, err, pmem.ErrNotPmem)
}

func TestDatabasesOfOneNameShareNoWAL(t *testing.T) {
	a := apart(t)
	b := enginetest.Config{Dir: testenv.MemDir(t), WALDir: a.WALDir}
	require.NoError(t, os.WriteFile(pathOf(a), nil, 0o600))
	first, second := open(t, a), open(t, b)
	write(t, first, 1, 3)
	write(t, second, 1, 5)
	assert.Len(t, enginetest.ReadFiles(t, a.WALDir), 4, "each has a WAL and its stamps")
	info, err := os.Stat(pathOf(a) + "-wal")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode(), "as private as its database")
	assert.Equal(t, 3, countAndClose(t, first))
	assert.Equal(t, 5, countAndClose(t, second))
	assert.Empty(t, enginetest.ReadFiles(t, a.WALDir))
}

func TestAMissingWALIsRefused(t *testing.T) {
	rig := newRig(apart(t))
	require.Empty(t, rig.Run(t, 10))
	moved := filepath.Join(testenv.MemDir(t), "moved")
	require.NoError(t, os.Rename(rig.WALDir, moved))
	require.NoError(t, os.Mkdir(rig.WALDir, 0o700)) // a mount point
	for _, walDir := range []string{rig.WALDir, ""} {
		_, err := openStore(enginetest.Config{Dir: rig.Dir, WALDir: walDir})
		require.ErrorIs(t, err, sqlitevfs.ErrWALDir)
	}
	_, err := shell(t, rig.Config, "SELECT count(*) FROM t")
	require.Error(t, err)
	rig.WALDir = moved
	require.Empty(t, rig.Run(t, 0))
}

func TestACopyDoesNotTakeTheOriginalsWAL(t *testing.T) {
	rig := newRig(apart(t))
	require.Empty(t, rig.Run(t, 10))
	copied := *rig
	copied.Dir = testenv.MemDir(t)
	enginetest.ReadFiles(t, rig.Dir).Write(t, copied.Dir)
	target, err := os.Readlink(pathOf(rig.Config) + "-wal")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(target, pathOf(copied.Config)+"-wal"))
	_, err = openStore(copied.Config)
	require.ErrorIs(t, err, sqlitevfs.ErrWALDir)

	wal, err := os.ReadFile(target) // as the error advises
	require.NoError(t, err)
	require.NoError(t, os.Remove(pathOf(copied.Config)+"-wal"))
	require.NoError(t, os.WriteFile(pathOf(copied.Config)+"-wal", wal, 0o600))
	require.Empty(t, copied.Run(t, 0))
	require.Empty(t, rig.Run(t, 0))
}

func TestPlainSQLiteOpensAfterACleanCloseWithAPersistentWAL(t *testing.T) {
	for _, c := range []enginetest.Config{stock(t), beside(t), apart(t)} {
		conn := connect(t, c, "INSERT INTO t VALUES (1, 1)")
		_, err := conn.FileControl("main", sqlite3.FCNTL_PERSIST_WAL, true)
		require.NoError(t, err)
		kept, err := conn.FileControl("main", sqlite3.FCNTL_PERSIST_WAL)
		require.NoError(t, err)
		assert.Equal(t, true, kept)
		require.NoError(t, conn.Close())

		_, err = os.Lstat(pathOf(c) + "-wal")
		assert.Equal(t, c.WALDir == "", err == nil, "a WAL beside the database is kept")
		c.Plain = true
		assert.Equal(t, "1", text(t, connect(t, c), "SELECT count(*) FROM t"))
	}
}

func TestAWALThatPlainSQLiteLeftIsRecovered(t *testing.T) {
	rig := newRig(apart(t))
	rig.Plain = true
	require.Empty(t, rig.Run(t, 10))
	rig.Plain = false
	require.Empty(t, rig.Run(t, 0))
}

func TestANewDatabaseIgnoresTheWALOfADeletedOne(t *testing.T) {
	rig := newRig(apart(t))
	require.Empty(t, rig.Run(t, 10))
	require.NoError(t, os.Remove(pathOf(rig.Config)))
	assert.Zero(t, countAndClose(t, open(t, rig.Config)))
	assert.Empty(t, enginetest.ReadFiles(t, rig.WALDir))
}

func TestAWorkingDirectoryBehindALinkFindsTheWAL(t *testing.T) {
	rig := newRig(apart(t))
	require.Empty(t, rig.Run(t, 10))
	alias := filepath.Join(testenv.MemDir(t), "alias")
	require.NoError(t, os.Symlink(rig.Dir, alias))
	t.Chdir(alias)
	countAndClose(t, open(t, enginetest.Config{Dir: ".", WALDir: rig.WALDir}))
	assert.Empty(t, enginetest.ReadFiles(t, rig.WALDir))
	require.Empty(t, rig.Run(t, 0))
}
