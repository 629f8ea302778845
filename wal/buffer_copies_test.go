package wal_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestCopyNeverCostsTheOriginalItsBuffer(t *testing.T) {
	afterBufferedCrash(t, map[string]func(*testing.T, string, string){
		"opened and repaired with the same options": func(t *testing.T, dir, buffer string) {
			copied, opts := copyOfLog(t, dir), wal.Options{BufferPath: buffer}
			require.ErrorContains(t, openError(t, copied, opts), "of which this is a copy")
			_, err := wal.Repair(t.Context(), copied, &opts)
			require.NoError(t, err)
			requireRecovered(t, dir, buffer)
		},
		"with a copy of the buffer": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.WriteFile(buffer+"2", contentOf(t, buffer), 0o600))
			requireRecovered(t, copyOfLog(t, dir), buffer+"2")
			requireRecovered(t, dir, buffer)
		},
		"damaged in the ring": func(t *testing.T, dir, buffer string) {
			xorByte(t, buffer, int64(bytes.Index(contentOf(t, buffer), kilo(45))), 1)
			report, err := wal.Repair(t.Context(), dir, nil)
			require.NoError(t, err)
			require.Equal(t, [2]uint64{45, 51}, [2]uint64{report.LostFrom, report.LostTo})
			require.True(t, bytes.Contains(contentOf(t, filepath.Join(report.Kept, "buffer")), kilo(50)))
		},
	})
}

func TestRestoredLogLeavesALaterBufferAlone(t *testing.T) {
	root := testenv.MemDir(t)
	dir, opts := filepath.Join(root, "log"), wal.Options{BufferPath: filepath.Join(root, "buffer"), BufferSize: smallBuffer}
	require.NoError(t, openLog(t, dir, opts).Close())
	backup := copyOfLog(t, dir)
	log := openLog(t, dir, opts)
	appendAll(t, log, kilos(3))
	bound := contentOf(t, opts.BufferPath)
	require.NoError(t, log.Close())

	require.NoError(t, os.WriteFile(opts.BufferPath, bound, 0o600))
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.Rename(backup, dir))
	require.ErrorIs(t, openError(t, dir, opts), fs.ErrExist)
	requireUnchanged(t, opts.BufferPath, bound)
}

func TestEarlierImageOfTheBufferIsStale(t *testing.T) {
	b := openBuffered(t, testenv.MemDir(t))
	earlier := contentOf(t, b.buffer)
	b.add(t, 40) // one commit alone would pass for a call that was never acknowledged
	require.Eventually(t, func() bool { return b.Stats().Buffer.Fill == 0 }, time.Minute, time.Millisecond)
	b.crash()
	require.NoError(t, os.WriteFile(b.buffer, earlier, 0o600))
	require.ErrorContains(t, openError(t, b.dir, wal.Options{}), "the segments are ahead of it")
	requireRepair(t, b.dir, kilos(40), b.buffer, 41)
}

// A restored copy has the salt, offsets and next epoch of the log that last used the ring.
func TestRestoredLogInheritsNoRecordsFromTheRing(t *testing.T) {
	root := testenv.MemDir(t)
	dir, opts := filepath.Join(root, "log"), wal.Options{BufferPath: filepath.Join(root, "buffer"), BufferSize: smallBuffer}
	writeLog(t, dir, walfile.Auto, kilos(1))
	restored := copyOfLog(t, dir)
	log := openLog(t, dir, opts)
	appendAll(t, log, kilos(3))
	require.NoError(t, log.Close())

	openLog(t, restored, opts)
	require.NoError(t, os.WriteFile(opts.BufferPath+"2", contentOf(t, opts.BufferPath), 0o600))
	requireRecords(t, openLog(t, copyOfLog(t, restored), wal.Options{BufferPath: opts.BufferPath + "2"}), kilos(1))
}
