//go:build linux

package fua

import (
	"io/fs"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// timing is how long a device takes over each way to make a write durable.
type timing struct{ FUA, WriteAndFlush time.Duration }

// device is a real file system, slowed down to a timing.
type device struct {
	vfs.FS
	timing
}

func (d device) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	inner, err := d.FS.OpenFile(path, flag, mode)
	if err != nil {
		return nil, err
	}
	h := handle{Handle: inner, flush: d.WriteAndFlush * 3 / 4}
	switch { // Other writes end in the page cache.
	case flag&vfs.Dsync != 0:
		h.write = d.FUA
	case flag&vfs.Direct != 0:
		h.write = d.WriteAndFlush / 4
	}
	return h, nil
}

type handle struct {
	vfs.Handle
	write, flush time.Duration
}

func (handle) HasFUA() bool { return true }

func (h handle) Pwrite(p []byte, off int64) (int, error) {
	defer harness.BlockUntil(time.Now().Add(h.write))
	return h.Handle.Pwrite(p, off)
}

func (h handle) Pwritev(bufs [][]byte, off int64) (int, error) {
	defer harness.BlockUntil(time.Now().Add(h.write))
	return h.Handle.Pwritev(bufs, off)
}

func (h handle) Fdatasync() error {
	defer harness.BlockUntil(time.Now().Add(h.flush))
	return h.Handle.Fdatasync()
}
