//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// onEachMedium gives test a directory, and a way to make a receiver there the synchronous standby.
func onEachMedium(t *testing.T, test func(t *testing.T, pg *postgres, dir string, start func() *process)) {
	for _, medium := range []struct {
		name, flag, logged string
		env                []string
		dir                func(testing.TB) string
	}{
		{"disk", "--method=auto", "medium=file", nil, testing.TB.TempDir},
		{"gzip", "--compress=1", "medium=file", nil, testing.TB.TempDir},
		{"forced pmem", "--method=pmem_drain", "not power-safe", []string{"PMEM_IS_PMEM_FORCE=1"}, testenv.MemDir},
	} {
		t.Run(medium.name, func(t *testing.T) {
			t.Parallel()
			pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous}}), medium.dir(t)
			test(t, pg, dir, func() *process {
				r := pg.receiver(medium.env, "-D", dir, "--slot=standby", medium.flag, "-v")
				r.awaitOutput(medium.logged)
				pg.awaitSync(r)
				return r
			})
		})
	}
}

func TestKilledReceiverLosesNoWAL(t *testing.T) {
	heavy(t)
	onEachMedium(t, func(t *testing.T, pg *postgres, dir string, start func() *process) {
		first, r := pg.currentSegment(), start()
		pg.sql("CREATE TABLE load (filler text)")
		scripts := t.TempDir()
		write(t, scripts, "load", []byte("INSERT INTO load SELECT repeat('x', 1000) FROM generate_series(1, 8)"))
		load := pg.background("pgbench", "--no-vacuum", "--client=4", "--time=600", "--file", filepath.Join(scripts, "load"))
		for _, progress := range []int{mib * 3 / 2, mib / 10, mib, mib / 2, mib * 2} {
			pg.awaitFlushed(r, pg.sql(fmt.Sprint("SELECT pg_current_wal_lsn() + ", progress)))
			require.Equal(t, -1, r.stop(syscall.SIGKILL))
			r = start()
		}
		require.Equal(t, -1, load.stop(syscall.SIGKILL), "pgbench ended early")
		last := pg.finishSegment(r, dir)
		require.Zero(t, r.stop(syscall.SIGINT))
		decompress(t, dir)
		require.Equal(t, first, list(t, dir)[0], "scratch files sort first")
		requireCopy(t, pg, dir, first, last)
	})
}

func TestAcknowledgedCommitsOutliveThePrimary(t *testing.T) {
	heavy(t)
	onEachMedium(t, func(t *testing.T, pg *postgres, dir string, start func() *process) {
		r := start()
		pg.sql("CREATE TABLE commits (client int, n int, filler text)")
		wal := privateDir(t, "")
		restored := pg.baseBackup([]string{
			"hot_standby=off", fmt.Sprintf("restore_command=cp '%s/%%f' %%p || cp '%[1]s/%%f.partial' %%p", wal),
		}, "--wal-method=none")

		var clients sync.WaitGroup
		acknowledged := make([]atomic.Int64, 4)
		for client := range acknowledged {
			conn := pg.connect(t.Context())
			clients.Go(func() {
				defer conn.Close(t.Context())
				for n := int64(1); ; n++ {
					insert := fmt.Sprintf("INSERT INTO commits VALUES (%d, %d, repeat('x', 1900))", client, n)
					if _, err := conn.Exec(t.Context(), insert).ReadAll(); err != nil {
						return
					}
					acknowledged[client].Store(n)
				}
			})
		}
		// The backup has ended a segment, so this is well into a .partial.
		pg.awaitFlushed(r, pg.sql(fmt.Sprint("SELECT pg_current_wal_lsn() + ", mib*5/4)))
		pg.crash()
		require.Equal(t, -1, r.stop(syscall.SIGKILL))
		clients.Wait()

		require.NoError(t, os.CopyFS(wal, os.DirFS(dir)))
		decompress(t, wal)
		giveToOwner(t, wal)
		write(t, restored.data, "recovery.signal", nil)
		giveToOwner(t, restored.data)
		restored.start()
		for client := range acknowledged {
			n := acknowledged[client].Load()
			require.Positive(t, n)
			require.Equal(t, strconv.FormatInt(n, 10),
				restored.sql(fmt.Sprintf("SELECT count(DISTINCT n) FROM commits WHERE client = %d AND n <= %d", client, n)))
		}
	})
}
