package wal_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// freezeScript freezes $0 at each line of its input, thaws it at the next, and answers both. It is a
// process of its own so that it also thaws, after 5 s, for a test that has stopped or died.
const freezeScript = `
while read -r; do
	fsfreeze -f "$0" || exit
	trap '' PIPE
	echo frozen
	read -rt 5 && answer=thawed || answer=rescued
	fsfreeze -u "$0" || exit
	echo $answer
done`

// startFreezer returns a function that calls during while the file system of dir is frozen.
func startFreezer(t *testing.T, dir string) (whileFrozen func(during func())) {
	cmd := exec.Command("bash", "-c", freezeScript, dir)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setpgid: true} // out of an interrupt's reach
	requests, err := cmd.StdinPipe()
	require.NoError(t, err)
	answers, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { assert.NoError(t, errors.Join(requests.Close(), cmd.Wait())) })
	ask := func() (answer string) {
		_, err := fmt.Fprintln(requests)
		require.NoError(t, err)
		_, err = fmt.Fscanln(answers, &answer)
		require.NoError(t, err)
		return answer
	}
	return func(during func()) {
		require.Equal(t, "frozen", ask())
		during()
		require.Equal(t, "thawed", ask(), "the process stood still until the file system was thawed")
	}
}

// appendAndTrim keeps a log busy and small, and tells of each append if someone listens.
func appendAndTrim(ctx context.Context, log *wal.Log, appended chan<- struct{}) error {
	for record := make([]byte, 200); ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
		last, err := log.Append(record)
		if err == nil && last%500 == 0 {
			err = log.TruncateFront(last)
		}
		if err != nil {
			close(appended)
			return err
		}
		select {
		case appended <- struct{}{}:
		default:
		}
	}
	return nil
}

func TestMountedAndFrozenDiskStopsOnlyAppends(t *testing.T) {
	if !strings.Contains(os.Getenv(fileSystemsVar), "ext4") {
		t.Skip("ci/full-disk runs this")
	}
	for name, c := range map[string]struct {
		force string
		opts  wal.Options
	}{
		"auto":                  {},
		"fdatasync":             {opts: wal.Options{Method: walfile.Fdatasync}},
		"buffer on forced pmem": {"1", wal.Options{BufferSize: smallBuffer}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.OnSmallDisk(t, "ext4", c.force, func(disk testenv.SmallDisk) {
				if c.opts.SegmentSize = 2 * smallSegment; c.opts.BufferSize > 0 {
					c.opts.BufferPath = filepath.Join(testenv.MemDir(t), "buffer")
				}
				freezeUnderWriter(t, string(disk), openLog(t, disk.Path("log"), c.opts))
			})
		})
	}
}

func freezeUnderWriter(t *testing.T, dir string, log *wal.Log) {
	const freezes, limit = 30, 500 * time.Millisecond
	whileFrozen, appended := startFreezer(t, dir), make(chan struct{})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	writer := inBackground(func() error { return appendAndTrim(ctx, log, appended) })
	var longest time.Duration
	// A pause that ends while the file system is still frozen is a busy machine's, so a few are tried again.
	for attempt, passed := 0, 0; passed < freezes; attempt++ {
		require.Less(t, attempt, freezes+5, "too many pauses of %v", limit)
		receive(t, appended)
		whileFrozen(func() {
			start := time.Now()
			time.Sleep(5 * time.Millisecond) // for the writer to run into the freeze
			runtime.GC()                     // has to stop every goroutine
			pause := time.Since(start)
			if longest = max(longest, pause); pause < limit {
				passed++
			}
		})
	}
	stop()
	require.NoError(t, errors.Join(receive(t, writer), log.Close()))
	t.Log("the longest wait for a sleep and a collection was", longest)
}

// A store into a mapping of a frozen file system cannot be preempted, so it stops the process at the next collection.
func TestWriterMapsNoFileOfADisk(t *testing.T) {
	for name, force := range map[string]string{"plain": "", "buffer on forced pmem": "1"} {
		t.Run(name, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			dir, opts := testenv.MemDir(t), wal.Options{SegmentSize: smallSegment}
			if force != "" {
				opts.BufferPath, opts.BufferSize = filepath.Join(testenv.MemDir(t), "buffer"), smallBuffer
			}
			log := openLog(t, dir, opts)
			appendNumbered(t, log, 1)
			maps, err := os.ReadFile("/proc/self/maps")
			require.NoError(t, err)
			assert.NotContains(t, string(maps), dir+"/")
			assert.Contains(t, string(maps), opts.BufferPath)
		})
	}
}
