package sqlitevfs

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// spied is a connection that counts the system calls by which its WAL is synced.
type spied struct {
	*sqlite3.Conn
	t     *testing.T
	vfs   string
	wal   *walFile
	syncs int
}

type countedFile struct {
	vfs.File
	syncs *int
}

func (f countedFile) Sync(flags vfs.SyncFlag) error {
	*f.syncs++
	return f.File.Sync(flags)
}

// spy takes over the WAL of the last of the connection's databases. An attached one has had no PRAGMA.
func spy(t *testing.T, path, schema string) *spied {
	name := rand.Text()
	require.NoError(t, Register(name, nil))
	conn, err := sqlite3.Open("file:" + path + "?vfs=" + name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	if schema == "main" {
		require.NoError(t, conn.Exec("PRAGMA journal_mode = wal"))
	} else {
		attach := "ATTACH " + sqlite3.Quote(path+schema) + " AS " + schema + ";"
		require.NoError(t, conn.Exec(attach+"PRAGMA "+schema+".journal_mode = wal; DETACH "+schema+";"+attach))
	}
	require.NoError(t, conn.Exec("CREATE TABLE "+schema+".t (v)"))
	db := databaseOf(conn, schema)
	s := &spied{Conn: conn, t: t, vfs: name, wal: db.wal}
	db.wal.File = countedFile{db.wal.File, &s.syncs}
	if m := db.wal.mapped; m != nil {
		m.syncOthers = func(f *os.File) error { s.syncs++; return datasync(f) }
	}
	return s
}

func (s *spied) syncsOf(statements string) int {
	s.syncs = 0
	require.NoError(s.t, s.Exec(statements))
	return s.syncs
}

const insert = "INSERT INTO t VALUES (1);"

func TestACommitOffPmemIsSyncedUnlessTheUserAsksForLess(t *testing.T) {
	if !testenv.WithForce(t, "0") {
		return
	}
	for _, schema := range []string{"main", "attached"} {
		s := spy(t, filepath.Join(testenv.MemDir(t), "db"), schema)
		assert.Equal(t, 1, s.syncsOf(insert))
		assert.Equal(t, 1, s.syncsOf("BEGIN;"+insert+insert+"COMMIT"))
		assert.Zero(t, s.syncsOf("SELECT * FROM t"))
		for _, c := range []struct {
			level string
			syncs int
		}{{"normal", 0}, {"FULL", 1}, {"0", 0}, {"2", 1}, {"1", 0}, {"extra", 1}} {
			assert.Equal(t, c.syncs, s.syncsOf("PRAGMA "+schema+".synchronous = "+c.level+";"+insert), c.level)
		}
	}
}

func TestOnPmemOnlyOtherWritersFramesAreSynced(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	const checkpoint = "PRAGMA wal_checkpoint(RESTART);"
	path := filepath.Join(testenv.MemDir(t), "db")
	s := spy(t, path, "main")
	other, err := sqlite3.Open(path) // as another process would, it leaves its frames unsynced
	require.NoError(t, err)
	defer other.Close()

	assert.Zero(t, s.syncsOf(insert+insert+checkpoint+insert))
	require.NoError(t, other.Exec(insert))
	assert.Equal(t, 1, s.syncsOf(insert+insert), "a commit counts only if the frames before it survive")
	require.NoError(t, other.Exec(insert))
	assert.Equal(t, 1, s.syncsOf(checkpoint), "nor may the database get ahead of the WAL")

	// The other starts the WAL over, and comes to the same offset.
	s.syncsOf(insert + checkpoint + insert + checkpoint)
	require.NoError(t, other.Exec(insert))
	assert.Equal(t, 1, s.syncsOf(insert))

	s.syncsOf(checkpoint + "PRAGMA synchronous = FULL;" + insert)
	assert.Zero(t, s.syncsOf(insert+checkpoint+insert))
}

func TestOtherWritersFramesAreSyncedAfterAPaddedCommit(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	path := filepath.Join(testenv.MemDir(t), "db")
	s := spy(t, path, "main")
	other, err := sqlite3.Open(path)
	require.NoError(t, err)
	defer other.Close()
	// Without powersafe overwrite, SQLite pads a commit to a sector's end, and splits the write that crosses it.
	padding, err := sqlite3.Open("file:" + path + "?psow=0&_pragma=synchronous(full)&vfs=" + s.vfs)
	require.NoError(t, err)
	defer padding.Close()
	for range 200 {
		require.NoError(t, padding.Exec(insert))
		require.NoError(t, other.Exec(insert))
		require.False(t, s.wal.mapped.allDurable())
	}
}

type failingFile struct{ vfs.File }

func (failingFile) Sync(vfs.SyncFlag) error { return sqlite3.IOERR_FSYNC }

// Later commits would depend on its frames, which the system may have dropped.
func TestACommitWhoseSyncFailsIsNotSeen(t *testing.T) {
	if !testenv.WithForce(t, "0") {
		return
	}
	const spillTwice = `BEGIN; INSERT INTO t SELECT zeroblob(3000) FROM generate_series(1, 50);
		UPDATE t SET v = randomblob(3000); COMMIT`
	// The VFS syncs for the attached one, and again after the checksums are rewritten.
	for schema, syncs := range map[string]int{"main": 1, "attached": 2} {
		s := spy(t, filepath.Join(testenv.MemDir(t), "db"), schema)
		require.NoError(t, s.Exec("PRAGMA "+schema+".cache_size = 5"))
		sound := s.wal.File
		for _, statements := range []string{insert, spillTwice} {
			s.wal.File = failingFile{sound}
			require.ErrorIs(t, s.Exec(statements), sqlite3.IOERR)
			s.wal.File = sound
			require.NoError(t, s.Exec("DELETE FROM t"))
			assert.Zero(t, s.Changes())
		}
		assert.Equal(t, syncs, s.syncsOf(spillTwice))
	}
}

type flagsFile struct {
	vfs.File
	flags *vfs.SyncFlag
}

func (f flagsFile) Sync(flags vfs.SyncFlag) error {
	*f.flags = flags
	return f.File.Sync(flags)
}

// On macOS the driver turns SYNC_FULL into F_FULLFSYNC.
func TestFullfsyncReachesTheWAL(t *testing.T) {
	if !testenv.WithForce(t, "0") {
		return
	}
	for _, schema := range []string{"main", "attached"} {
		s := spy(t, filepath.Join(testenv.MemDir(t), "db"), schema)
		var flags vfs.SyncFlag
		s.wal.File = flagsFile{s.wal.File, &flags}
		require.NoError(t, s.Exec("PRAGMA fullfsync = on;"+insert))
		assert.Equal(t, vfs.SYNC_FULL, flags, schema)
	}
}
