package sqlitevfs_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
	"github.com/ncruces/go-sqlite3/vfs/adiantum"
	"github.com/ncruces/go-sqlite3/vfs/xts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/sqlitevfs"
)

func TestEncryptionOnTop(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	const (
		insert = "INSERT INTO t VALUES ('secret' || zeroblob(9000));"
		count  = "SELECT count(*) || (SELECT * FROM pragma_integrity_check) FROM t"
	)
	key := strings.Repeat("ab", 16) + strings.Repeat("cd", 16)
	for _, wrap := range []func(vfs.VFS) vfs.VFS{
		func(base vfs.VFS) vfs.VFS { return adiantum.Wrap(base, nil) },
		func(base vfs.VFS) vfs.VFS { return xts.Wrap(base, nil) },
	} {
		uriOver := func(base, dir string) string {
			name := rand.Text()
			vfs.Register(name, wrap(vfs.Find(base)))
			return "file:" + dir + "/db?vfs=" + name
		}
		for _, isApart := range []bool{false, true} {
			dir, walDir := testenv.MemDir(t), testenv.MemDir(t)
			base := register(t, "")
			if isApart {
				base = register(t, walDir)
			}
			uri := uriOver(base, dir)
			conn := dial(t, uri+"&hexkey="+key+"&_pragma=journal_mode(wal)")
			require.NoError(t, conn.Exec("CREATE TABLE t (v);"+insert))
			early := copyDir(t, dir)

			other := dial(t, uri) // its key comes later
			require.NoError(t, other.Exec("PRAGMA hexkey = '"+key+"'; PRAGMA wal_checkpoint(TRUNCATE);"+insert))
			assert.Equal(t, "2", text(t, other, "PRAGMA synchronous"))
			require.NoError(t, conn.Exec(insert))
			data, wals := copyDir(t, dir), copyDir(t, walDir)
			require.NoError(t, other.Close())
			require.NoError(t, conn.Close())

			wals.restore(t, walDir)
			if isApart {
				early.restore(t, dir)
				_, err := sqlite3.Open(uri + "&hexkey=" + key + "&_pragma=journal_mode(wal)")
				require.ErrorIs(t, err, sqlitevfs.ErrWALDir)
			}
			data.restore(t, dir)
			for _, uri := range []string{uri, uriOver("os", dir)} {
				conn := dial(t, uri+"&hexkey="+key)
				assert.Equal(t, "3ok", text(t, conn, count))
				require.NoError(t, conn.Close())
			}
		}
	}
}
