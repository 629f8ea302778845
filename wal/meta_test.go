package wal_test

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func watchedLog(t *testing.T) (dir string, log *wal.Log, spy *spyfs.FS) {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	spy = spyfs.Mount(t, dir)
	log = openLog(t, dir, wal.Options{Method: walfile.Fdatasync})
	spy.Take()
	return dir, log, spy
}

// setTogether stores value i under the key i, in calls that all come while an earlier one syncs.
// The syncs after that one's two end with outcome.
func setTogether(t *testing.T, log *wal.Log, spy *spyfs.FS, values [][]byte, outcome error) []error {
	var calls sync.WaitGroup
	errs, syncs := make([]error, len(values)), 0
	spy.Before(func(c spyfs.Call) error {
		if c.Op != "fdatasync" {
			return nil
		}
		if syncs++; syncs > 2 {
			return outcome
		}
		for i := 0; syncs == 1 && i < len(values); i++ {
			calls.Go(func() { errs[i] = log.SetMeta(strconv.Itoa(i), values[i]) })
			for log.QueuedMetaCalls() <= i {
				runtime.Gosched()
			}
		}
		return nil
	})
	require.NoError(t, log.SetMeta("first", []byte{}))
	calls.Wait()
	spy.Before(nil)
	return errs
}

func TestConcurrentSetMetaCallsShareTheirBarriers(t *testing.T) {
	dir, log, spy := watchedLog(t)
	values := make([][]byte, 63)
	for i := range values {
		values[i] = []byte{byte(i)}
	}
	// Each of these fits, but not both.
	const fits, tooLarge = 10, 20
	values[fits], values[tooLarge] = make([]byte, wal.MaxMetaSize/2), make([]byte, wal.MaxMetaSize/2)
	errs := setTogether(t, log, spy, values, nil)
	assert.Len(t, spy.Take("fsync", "fdatasync"), 4)

	reader := openLog(t, dir, wal.Options{ReadOnly: true})
	for i, err := range errs {
		got, ok := reader.Meta(strconv.Itoa(i))
		if i == tooLarge {
			require.ErrorIs(t, err, wal.ErrTooLarge)
			assert.False(t, ok)
			continue
		}
		require.NoError(t, err)
		assert.True(t, bytes.Equal(values[i], got), "key %d", i)
	}
}

func TestFailedSyncReachesEverySetMetaThatSharedIt(t *testing.T) {
	_, log, spy := watchedLog(t)
	for _, err := range setTogether(t, log, spy, [][]byte{{1}, {2}, {3}}, syscall.EIO) {
		require.ErrorIs(t, err, wal.ErrFailed)
	}
	assert.Equal(t, []string{"first"}, log.MetaKeys())
	require.ErrorIs(t, log.SetMeta("first", []byte{}), wal.ErrFailed, "though it is unchanged")
}

func TestUnchangedMetaCostsNoBarrier(t *testing.T) {
	dir, log, spy := watchedLog(t)
	require.NoError(t, log.SetMeta("vote", []byte{1}))
	spy.Take()
	require.NoError(t, log.SetMeta("vote", []byte{1}))
	require.NoError(t, log.SetMeta("absent", nil))
	assert.Empty(t, spy.Take("write", "fsync", "fdatasync"))

	require.NoError(t, log.SetMeta("absent", []byte{}))
	assert.Len(t, spy.Take("fdatasync"), 2, "an empty value is a change")

	last, err := log.AppendAsync([]byte("earlier"))
	require.NoError(t, err)
	require.NoError(t, log.SetMeta("vote", []byte{1}))
	_, next := log.Bounds()
	assert.Equal(t, last+1, next, "earlier appends are committed")

	if runtime.GOOS != "windows" { // which deletes no open file
		require.NoError(t, os.Remove(filepath.Join(dir, "control")))
		require.ErrorIs(t, log.SetMeta("vote", []byte{1}), wal.ErrReplaced)
	}
}
