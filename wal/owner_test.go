package wal_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

func rolledBack(t *testing.T, dir string) bool {
	t.Helper()
	log := openLog(t, dir, wal.Options{ReadOnly: true})
	defer log.Close()
	return log.Recovery().RolledBack
}

// ownedLog returns a closed log of 200 records.
func ownedLog(t *testing.T, owner string) string {
	dir := filepath.Join(testenv.MemDir(t), "log")
	log := openLog(t, dir, wal.Options{Owner: owner, SegmentSize: smallSegment})
	appendAll(t, log, kilos(200))
	require.NoError(t, log.Close())
	return dir
}

func spoil(t *testing.T, dir string, index int) {
	path, offset := placeOf(t, dir, kilo(index))
	xorByte(t, path, offset, 1)
}

// downgrade gives a log the control file of an older version.
func downgrade(t *testing.T, dir string, marked bool) {
	path := filepath.Join(dir, format.ControlName)
	state, err := format.ParseControl(contentOf(t, path))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, testlog.Downgrade(state, marked), 0o600))
}

func TestAnotherOwnerIsRefusedAndNothingChanges(t *testing.T) {
	for _, c := range []struct{ owner, other, text string }{
		{"queue", "", `"queue"`}, {"queue\x1b", "queue", `"queue\x1b"`}, {"", "queue", "no owner"},
	} {
		dir := ownedLog(t, c.owner)
		backup := dir + ".backup"
		require.NoError(t, openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), backup, nil))
		for _, dir := range []string{dir, backup} {
			spoil(t, dir, 5)
			before := filesOf(t, dir)
			_, repairErr := wal.Repair(t.Context(), dir, &wal.Options{Owner: c.other})
			for _, err := range []error{openError(t, dir, wal.Options{Owner: c.other}), repairErr} {
				require.ErrorIs(t, err, wal.ErrOwner)
				require.ErrorContains(t, err, c.text)
			}
			require.Equal(t, before, filesOf(t, dir))
			salvaged(t, dir, nil, wal.SalvageOptions{})
			require.Equal(t, c.owner, openLog(t, dir, wal.Options{Owner: c.owner}).Stats().Owner)
		}
	}
	require.ErrorIs(t, openError(t, t.TempDir(), wal.Options{Owner: strings.Repeat("o", 65)}), fs.ErrInvalid)
}

func TestOwnerOutlastsTheControlFile(t *testing.T) {
	upgraded := unpackV1(t)
	require.NoError(t, openLog(t, upgraded, wal.Options{Owner: "queue"}).Close())
	backup := filepath.Join(testenv.MemDir(t), "backup")
	require.NoError(t, openLog(t, upgraded, wal.Options{ReadOnly: true}).Backup(t.Context(), backup, nil))
	for _, dir := range []string{ownedLog(t, "queue"), upgraded, backup} {
		require.NoError(t, os.Remove(filepath.Join(dir, format.ControlName)))
		salvaged(t, dir, nil, wal.SalvageOptions{})
		require.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrOwner)
		require.True(t, openLog(t, dir, wal.Options{Owner: "queue"}).Recovery().RolledBack)
	}
}

func TestFirstWriterOfAnOlderLogDecidesItsOwner(t *testing.T) {
	dir := unpackV1(t)
	require.NoError(t, wal.AcceptRollback(dir, nil))
	assert.Equal(t, 1, openLog(t, dir, wal.Options{ReadOnly: true}).Stats().Version)
	log := openLog(t, dir, wal.Options{Owner: "queue"})
	assert.Equal(t, format.Version, log.Stats().Version)
	requireV1(t, log, v1Next)
	require.NoError(t, log.Close())
	require.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrOwner)
}

func TestWhatRollsALogBack(t *testing.T) {
	backUp := func(t *testing.T, dir string) string {
		require.NoError(t, openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), dir+".backup", nil))
		return dir + ".backup"
	}
	repair := func(t *testing.T, dir string) string {
		_, err := wal.Repair(t.Context(), dir, nil)
		require.NoError(t, err)
		return dir
	}
	for name, c := range map[string]struct {
		want bool
		do   func(t *testing.T, dir string) string
	}{
		"a backup": {true, backUp},
		"an older backup": {true, func(t *testing.T, dir string) string {
			dir = backUp(t, dir)
			downgrade(t, dir, true)
			return dir
		}},
		"an older backup without a mark": {true, func(t *testing.T, dir string) string {
			dir = backUp(t, dir)
			downgrade(t, dir, false)
			return dir
		}},
		"an older log": {false, func(t *testing.T, dir string) string {
			downgrade(t, dir, false)
			return dir
		}},
		"a Repair that cuts": {true, func(t *testing.T, dir string) string {
			spoil(t, dir, 200)
			return repair(t, dir)
		}},
		"a Repair of nothing": {false, repair},
		"a Salvage that loses": {true, func(t *testing.T, dir string) string {
			spoil(t, dir, 1)
			salvaged(t, dir, nil, wal.SalvageOptions{})
			return dir
		}},
		"a Salvage that heals": {false, func(t *testing.T, dir string) string {
			from := backUp(t, dir)
			spoil(t, dir, 200)
			salvaged(t, dir, nil, wal.SalvageOptions{From: []string{from}})
			return dir
		}},
		"cuts and a crash": {false, func(t *testing.T, dir string) string {
			log := openLog(t, dir, wal.Options{})
			require.NoError(t, errors.Join(log.TruncateFront(9), log.TruncateBack(20), log.Skip(30), log.Reset(1)))
			return copyOfLog(t, dir)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := c.do(t, ownedLog(t, ""))
			require.Equal(t, c.want, rolledBack(t, dir))
			if c.want {
				before := filesOf(t, dir)
				require.ErrorIs(t, openError(t, dir, wal.Options{RefuseRollback: true}), wal.ErrRolledBack)
				require.Equal(t, before, filesOf(t, dir))
			}
			log := openLog(t, dir, wal.Options{})
			require.Equal(t, c.want, log.Recovery().RolledBack)
			require.NoError(t, log.Reset(7))
			require.ErrorIs(t, wal.AcceptRollback(dir, nil), wal.ErrLocked)
			require.NoError(t, log.Close())
			require.Equal(t, c.want, rolledBack(t, dir))
			require.NoError(t, wal.AcceptRollback(dir, &wal.Options{Owner: "anyone"}))
			require.False(t, openLog(t, dir, wal.Options{RefuseRollback: true}).Recovery().RolledBack)
		})
	}
	require.ErrorIs(t, wal.AcceptRollback(t.TempDir(), nil), fs.ErrNotExist)
}

// Only the head that a flush leaves in the lock file shows that the segments' last commit was durable.
func TestLostBufferDoesNotHideDamageToTheLastFlushedCommit(t *testing.T) {
	root := testenv.MemDir(t)
	dir, buffer := filepath.Join(root, "log"), filepath.Join(root, "buffer")
	spy := spyfs.Mount(t, root)
	log := openLog(t, dir, wal.Options{BufferPath: buffer, BufferSize: 1 << 20})
	for _, record := range kilos(3) {
		_, err := log.Append(record)
		require.NoError(t, err)
	}
	require.Eventually(t, func() bool { return log.Stats().Buffer.Fill == 0 }, time.Minute, time.Millisecond)
	spy.Fail(syscall.EIO, "write")
	require.ErrorIs(t, log.Close(), wal.ErrFailed)
	spy.Before(nil)
	require.NoError(t, os.Remove(buffer))
	spoil(t, dir, 3)
	assert.Equal(t, spans(3, 4), salvaged(t, dir, nil, wal.SalvageOptions{}).Lost)
}
