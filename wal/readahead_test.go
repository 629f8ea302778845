package wal_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func appendLabelled(t *testing.T, log *wal.Log, label string, n int) {
	_, next := log.Bounds()
	var records [][]byte
	for i := range uint64(n) {
		records = append(records, fmt.Appendf(nil, "%s %099d", label, next+i))
	}
	_, err := log.Append(records...)
	require.NoError(t, err)
}

func readLabelled(t *testing.T, log *wal.Log, label string, from, to, step uint64) {
	for index := from; index < to; index += step {
		data, err := log.Read(index)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%s %099d", label, index), string(data))
	}
}

func TestConsecutiveReadsShareTheirFileCalls(t *testing.T) {
	if testenv.Race() {
		t.Skip("under the race detector a sync.Pool forgets at random")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // a reader that changes processor leaves its cursor behind
	const n = 20_000
	dir := testenv.MemDir(t)
	spy := spyfs.Mount(t, dir)
	appendLabelled(t, openLog(t, dir, wal.Options{}), "a", n)
	for _, step := range []uint64{1, 2} {
		log := openLog(t, dir, wal.Options{ReadOnly: true})
		spy.Take()
		readLabelled(t, log, "a", 1, n+1, step)
		assert.Less(t, len(spy.Take()), n/10, "reading every %d", step)
	}
}

func TestReadingAheadNeverServesWhatHasBeenDropped(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		dir := testenv.MemDir(t)
		writer := openLog(t, dir, wal.Options{CacheSize: -1})
		appendLabelled(t, writer, "a", 1000)
		log := writer
		if readOnly {
			log = openLog(t, dir, wal.Options{ReadOnly: true, CacheSize: -1})
		}
		readLabelled(t, log, "a", 1, 200, 1)
		require.NoError(t, writer.TruncateBack(200))
		_, err := log.Read(200)
		require.ErrorIs(t, err, wal.ErrNotFound)
		appendLabelled(t, writer, "b", 1000)
		readLabelled(t, log, "b", 200, 400, 1)
		require.NoError(t, writer.TruncateFront(402))
		_, err = log.Read(400)
		require.ErrorIs(t, err, wal.ErrNotFound)
		readLabelled(t, log, "b", 402, 500, 1)
		require.NoError(t, log.Close())
		_, err = log.Read(500)
		require.ErrorIs(t, err, wal.ErrClosed)
	}
}

func TestIdleFollowerLooksLittleAndSeesARecordSoon(t *testing.T) {
	dir := filepath.Join(testenv.MemDir(t), "log")
	spy := spyfs.Mount(t, dir)
	synctest.Test(t, func(t *testing.T) {
		writer, log := openLog(t, dir, wal.Options{}), openLog(t, dir, wal.Options{ReadOnly: true})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		seen := make(chan error)
		go func() {
			for _, err := range log.Follow(ctx, 1) {
				seen <- err
			}
		}()
		for range 5 {
			time.Sleep(time.Second)
			spy.Take()
			time.Sleep(10*time.Second + 17*time.Millisecond)
			assert.Less(t, len(spy.Take()), 350)
			start := time.Now()
			appendLabelled(t, writer, "a", 1)
			require.NoError(t, <-seen)
			assert.Less(t, time.Since(start), 100*time.Millisecond)
		}
		require.NoError(t, writer.Close())
		time.Sleep(time.Second)
		require.NoError(t, os.RemoveAll(dir))
		start := time.Now()
		assert.ErrorIs(t, <-seen, wal.ErrReplaced)
		assert.Less(t, time.Since(start), 1200*time.Millisecond)
	})
}
