package wal_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// The clock of a bubble stands still, so no periodic check helps.
func TestNoAppendIsAcknowledgedAfterADeletionOnADisk(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	for _, c := range []struct{ victim, buffer string }{{"log", ""}, {"log", "buffer"}, {"buffer", "buffer"}} {
		synctest.Test(t, func(t *testing.T) {
			root, opts := t.TempDir(), wal.Options{}
			if c.buffer != "" {
				opts.BufferPath, opts.BufferSize = filepath.Join(root, c.buffer), smallBuffer
			}
			log := openLog(t, filepath.Join(root, "log"), opts)
			appendNumbered(t, log, 2)
			require.NoError(t, os.RemoveAll(filepath.Join(root, c.victim)))
			_, err := log.Append(nil)
			require.ErrorIs(t, err, wal.ErrReplaced, c)
		})
	}
}

func TestHardLinkToTheTailStopsNoAppend(t *testing.T) {
	l := openLive(t, walfile.Fdatasync, 2)
	require.NoError(t, os.Link(l.tailPath(), l.dir+".link"))
	requireNumbered(t, l.Log, 1, appendNumbered(t, l.Log, 2))
}

func TestNoAppendIsAcknowledgedLongAfterADeletionOnPmem(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	const promised = 250 * time.Millisecond
	for _, pause := range []time.Duration{time.Millisecond, 70 * time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			l := openLive(t, walfile.PmemDrain, 2)
			for range 7 { // past a few checks
				time.Sleep(pause)
				appendNumbered(t, l.Log, 1)
			}
			require.NoError(t, os.RemoveAll(l.dir))
			for deleted := time.Now(); ; {
				time.Sleep(pause)
				if _, err := l.Append(nil); err != nil {
					require.ErrorIs(t, err, wal.ErrReplaced)
					return
				}
				require.Less(t, time.Since(deleted), promised)
			}
		})
	}
}

func TestSlowChecksDelayAppendsOnPmemAndDoNotStopThem(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		dir := testenv.MemDir(t)
		var slow atomic.Bool
		spyfs.Intercept(t, dir, func(spyfs.Call) error {
			if slow.Load() {
				time.Sleep(time.Second)
			}
			return nil
		})
		log := openLog(t, dir, wal.Options{})
		appendNumbered(t, log, 1)
		slow.Store(true)
		time.Sleep(time.Second)
		start := time.Now()
		appendNumbered(t, log, 1)
		require.Positive(t, time.Since(start), "no check was made")
	})
}
