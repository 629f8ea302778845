//go:build unix

package wal_test

import (
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// A caller who changes a record during Append spoils that record's data, and never the log.
func TestRecordChangedDuringAppend(t *testing.T) {
	for name, c := range map[string]struct {
		method   walfile.Method
		force    string
		buffered bool
	}{
		"forced pmem": {method: walfile.PmemDrain, force: "1"},
		"buffer":      {method: walfile.Fdatasync, buffered: true},
		"fdatasync":   {method: walfile.Fdatasync},
		"msync":       {method: walfile.Msync},
		"open_direct": {method: walfile.OpenDirect},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.WithForce(t, c.force) {
				return
			}
			needMethod(t, c.method)
			root, rounds := testenv.MemDir(t), 300
			if c.method == walfile.OpenDirect {
				root, rounds = t.TempDir(), 20
			}
			dir, options := filepath.Join(root, "log"), wal.Options{Method: c.method}
			if c.buffered {
				options.BufferPath, options.BufferSize = filepath.Join(root, "buffer"), smallBuffer
			}
			log := openLog(t, dir, options)
			whileChanging(t, func(data []byte) {
				for range rounds {
					for _, batch := range [][][]byte{{data[:20]}, {data[:200]}, {data[:2200]}, {data[:3000]}, {data[:50], data[:300]}, {data[:999], data}} {
						_, err := log.Append(batch...)
						require.NoError(t, err)
					}
				}
			})
			require.NoError(t, log.Close())
			requireFlawless(t, dir)
			require.Len(t, readAll(t, openLog(t, dir, options)), 8*rounds)
		})
	}
}

// whileChanging calls use with bytes that another goroutine keeps changing. They are
// not on the Go heap, so the race detector lets that pass.
func whileChanging(t *testing.T, use func(data []byte)) {
	data, err := unix.Mmap(-1, 0, 3000, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(data)) }()
	var stop atomic.Bool
	var changer sync.WaitGroup
	defer changer.Wait()
	defer stop.Store(true)
	started := make(chan struct{})
	changer.Go(func() {
		close(started)
		for !stop.Load() {
			for i := 0; i < len(data); i += 16 {
				data[i]++
			}
		}
	})
	<-started
	use(data)
}
