package spyfs

import (
	"io/fs"
	"testing"

	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Device is an FS whose files say that they are on persistent memory. It records their answers as
// the calls health and badblocks. Their bad blocks can still be read and written.
type Device struct {
	FS
	health nvdimm.Health
	bad    func(path string) []vfs.Span
}

// MountDevice puts the files under dir on a Device until the test ends.
func MountDevice(t testing.TB, dir string, id string, unsafeShutdowns int64) *Device {
	d := new(Device)
	d.SetHealth(id, unsafeShutdowns)
	t.Cleanup(vfs.Mount(dir, deviceFS{hookedFS{d.record, vfs.OS}, d}))
	return d
}

// SetHealth changes the device's identity and count.
func (d *Device) SetHealth(id string, unsafeShutdowns int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.health = nvdimm.Health{ID: id, UnsafeShutdowns: unsafeShutdowns, NUMANode: -1}
}

// SetBadBlocks has list give the bad blocks of a file, by the path that it was opened with.
func (d *Device) SetBadBlocks(list func(path string) []vfs.Span) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.bad = list
}

type deviceFS struct {
	hookedFS
	device *Device
}

func (f deviceFS) Over(base vfs.FS) vfs.FS { return deviceFS{hookedFS{f.hook, base}, f.device} }

func (f deviceFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h, err := f.hookedFS.OpenFile(path, flag, mode)
	if err != nil {
		return nil, err
	}
	return deviceHandle{h, f.device, path}, nil
}

type deviceHandle struct {
	vfs.Handle
	device *Device
	path   string
}

func (h deviceHandle) Health() nvdimm.Health {
	_ = h.device.record(Call{Op: "health", Path: h.path}) // it has no way to fail
	h.device.mu.Lock()
	defer h.device.mu.Unlock()
	return h.device.health
}

func (h deviceHandle) BadBlocks() []vfs.Span {
	_ = h.device.record(Call{Op: "badblocks", Path: h.path}) // it has no way to fail
	h.device.mu.Lock()
	list := h.device.bad
	h.device.mu.Unlock()
	if list == nil {
		return nil
	}
	return list(h.path)
}
