package sqlitevfs_test

import (
	"os"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestFullDevice(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "1", func(disk testenv.SmallDisk) {
		c := enginetest.Config{Dir: t.TempDir(), WALDir: disk.Path("wal")}
		require.NoError(t, os.Mkdir(c.WALDir, 0o700))
		s := open(t, c)
		s.SetMaxOpenConns(1)
		disk.Fill(t)
		acked := 0
		for ; ; acked++ {
			require.Less(t, acked, 100)
			if err := enginetest.Write(s, 0, acked+1); err != nil {
				require.ErrorIs(t, err, sqlite3.FULL)
				break
			}
		}
		counts, err := enginetest.Check(s)
		require.NoError(t, err)
		require.Equal(t, acked, counts[0])

		_, err = s.Exec("PRAGMA wal_checkpoint(RESTART)")
		require.NoError(t, err)
		write(t, s, acked+1, acked+1) // the WAL starts over in the room that it has
		disk.Free(t)
		write(t, s, acked+2, 200)
		assert.Equal(t, 200, countAndClose(t, s))
	})
}
