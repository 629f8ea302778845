package fileio

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// device is a simulated disk with one file on it. Its clock moves only by what it is asked to do.
type device struct {
	*spyfs.FS
	path    string
	content []byte
	clock   time.Time
	hasFUA  bool
	stall   time.Duration // added to the next fdatasync
}

func onDevice(t *testing.T, name string, fua, writeAndFlush time.Duration, test func(*testing.T, *device)) {
	t.Run(name, func(t *testing.T) {
		if !testenv.WithForce(t, "") {
			return
		}
		needDirect(t)
		d := &device{content: noise(1, 2*minBlock+100), hasFUA: true}
		d.path = newFile(t, d.content)
		d.FS = spyfs.Mount(t, filepath.Dir(d.path))
		d.Before(func(c spyfs.Call) error {
			switch {
			case c.Op == "write" && c.Flag&vfs.Dsync != 0:
				d.clock = d.clock.Add(fua)
			case c.Op == "write":
				d.clock = d.clock.Add(writeAndFlush / 4)
			case c.Op == "fdatasync":
				d.clock, d.stall = d.clock.Add(writeAndFlush*3/4+d.stall), 0
			}
			return nil
		})
		defer func(old *tuner) { devices = old }(devices)
		devices = &tuner{hasFUA: func(*vfs.File) bool { return d.hasFUA }, now: func() time.Time { return d.clock }}
		test(t, d)
	})
}

// commit returns how long a durable write to f takes.
func (d *device) commit(t *testing.T, f *File) time.Duration {
	start := d.clock
	write(t, f, []byte("record"), 0)
	require.NoError(t, f.Sync())
	return d.clock.Sub(start)
}

const fast, slow = 1000 * time.Microsecond, 2400 * time.Microsecond

func TestAutoTakesTheFasterOfFUAAndAFlush(t *testing.T) {
	test := func(t *testing.T, d *device) {
		d.stall = time.Second
		f := open(t, d.path, Options{})
		for _, c := range d.Take("write") {
			assert.NotEqual(t, d.path, c.Path, "the timing leaves the file alone")
		}
		requireContent(t, d.path, d.content)
		names, err := os.ReadDir(filepath.Dir(d.path))
		require.NoError(t, err)
		assert.Len(t, names, 1)
		assert.Equal(t, fast, d.commit(t, f))

		start := d.clock
		f = open(t, d.path, Options{Method: OpenDirect, Tune: true})
		assert.Equal(t, start, d.clock, "a device is timed once")
		assert.Equal(t, fast, d.commit(t, f))
	}
	onDevice(t, "slow FUA", slow, fast, test)
	onDevice(t, "slow flush", fast, slow, test)
}

func TestTimingOfADevice(t *testing.T) {
	onDevice(t, "is only for auto, a writer and FUA", slow, fast, func(t *testing.T, d *device) {
		open(t, d.path, Options{ReadOnly: true})
		named := open(t, d.path, Options{Method: OpenDirect})
		d.hasFUA = false
		auto := open(t, d.path, Options{})
		assert.Empty(t, d.Take("write"))
		assert.Equal(t, slow, d.commit(t, named))
		assert.Equal(t, slow, d.commit(t, auto))
	})
	onDevice(t, "may fail, and is then tried again", slow, fast, func(t *testing.T, d *device) {
		d.Fail(syscall.ENOSPC, "write")
		f := open(t, d.path, Options{})
		d.Before(nil)
		d.Take()
		d.commit(t, f)
		calls := d.Take("write", "fdatasync")
		require.Len(t, calls, 1)
		assert.NotZero(t, calls[0].Flag&vfs.Dsync)
		open(t, d.path, Options{})
		assert.Len(t, d.Take("fdatasync"), trials)
	})
}

func TestWriteWithAFlushIsDurableOnReturn(t *testing.T) {
	onDevice(t, "slow FUA", slow, fast, func(t *testing.T, d *device) {
		f := open(t, d.path, Options{})
		d.Take()
		require.NoError(t, f.WriteTailIn(append(NewBuffer(minBlock), "in place"...), 0))
		write(t, f, d.content, 0)
		calls := d.Take("write", "fdatasync")
		require.Len(t, calls, 5)
		assert.Equal(t, []string{"fdatasync", "fdatasync"}, []string{calls[1].Op, calls[3].Op})
		assert.NotZero(t, calls[4].Flag&vfs.Dsync, "the ragged end")

		d.Fail(syscall.EIO, "fdatasync")
		require.ErrorIs(t, f.WriteTail([]byte("lost"), 0), syscall.EIO)
		d.Before(nil)
		require.ErrorIs(t, f.Sync(), syscall.EIO)
	})
}
