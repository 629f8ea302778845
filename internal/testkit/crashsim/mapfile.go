package crashsim

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/simulated"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// maxMapFile bounds MapFile, whose files are all in memory, sparse or not.
const maxMapFile = 1 << 30

// MapFile implements simulated.Machine. With FileCreate, the file's name and size are durable once
// it returns. libpmem has no call that syncs them: its programs count on the file system to commit
// both at the first write fault under MAP_SYNC, or at the first msync. A crash during the call can
// leave no file, or one of the old size, which for a new file is 0.
func (m *Machine) MapFile(path string, size int64, flags int) (*vfs.View, error) {
	if size > maxMapFile {
		return nil, fmt.Errorf("a simulated mapping has at most %d bytes, not %d: %w", maxMapFile, size, syscall.EFBIG)
	}
	h, created, err := m.openToMap(path, flags)
	if err != nil {
		return nil, err
	}
	mapped, err := h.resizeAndMap(size)
	if err != nil && created {
		err = errors.Join(err, m.Remove(path))
	}
	return mapped, err
}

func (m *Machine) openToMap(path string, flags int) (h *handle, created bool, err error) {
	if flags&dax.FileTmpfile != 0 {
		h, err = m.openNameless(path)
		return h, false, err
	}
	var opened vfs.Handle
	if flags&dax.FileCreate != 0 {
		opened, err = m.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0)
		created = err == nil
	}
	if flags&dax.FileCreate == 0 || flags&dax.FileExcl == 0 && errors.Is(err, syscall.EEXIST) {
		opened, err = m.OpenFile(path, os.O_RDWR, 0)
	}
	h, _ = opened.(*handle)
	return h, created, err
}

func (m *Machine) openNameless(path string) (*handle, error) {
	m.enter()
	defer m.leave()
	dir, err := m.directory(path)
	if err != nil {
		return nil, err
	}
	return &handle{m: m, n: m.state.add(dir.Volume, false), path: path, flag: os.O_RDWR}, nil
}

// resizeAndMap maps all of the file. A size of 0 keeps the one that it has.
func (h *handle) resizeAndMap(size int64) (*vfs.View, error) {
	if size > 0 {
		if err := h.Truncate(size); err != nil {
			return nil, err
		}
	}
	h.m.enter()
	defer h.m.leave()
	n := h.n
	if n.Size == 0 {
		return nil, fmt.Errorf("the file is empty: %w", syscall.EINVAL)
	}
	if size > 0 {
		n.OldSizes = nil
		h.m.state.persist(func(c change) bool { return c.Node == n.ID })
		// What was cut off must not come back if the file grows again.
		for i := int(size / pageSize); i < len(n.Cache); i++ {
			n.persistLines(i, int(max(size-int64(i)*pageSize, 0)), pageSize, n.Clock)
		}
	}
	v := &view{handle: h, fromMapFile: true}
	mapped, err := v.open(n.Size, true)
	if err == nil {
		h.m.memory.use(simulated.Goroutine(), v)
	}
	return mapped, err
}
