package pmem

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	growthWait  = 5 * time.Second // for another Map that is growing the same file
	growthRetry = time.Millisecond
)

// growAndMap maps f with at least size allocated bytes, or leaves its length alone.
func growAndMap(f *vfs.File, size int64) (*mapping.Mapping, error) {
	have, err := lockIfShort(f, size)
	if err != nil {
		return nil, err
	}
	var m *mapping.Mapping
	if err = allocate(f, have, size); err == nil {
		m, err = mapping.Map(f, max(have, size), true)
	}
	if err != nil && have < size {
		err = errors.Join(err, f.Truncate(have))
	}
	return m, err
}

// lockIfShort returns f's length. If that is below size, f stays locked until it is
// closed: of two calls that grew one file at once, the slower could zero or cut off
// what the faster's caller had already written.
func lockIfShort(f *vfs.File, size int64) (int64, error) {
	for deadline := time.Now().Add(growthWait); time.Now().Before(deadline); time.Sleep(growthRetry) {
		if have, err := f.Size(); err != nil || have >= size {
			return have, err
		}
		locked, err := f.TryLock(true)
		if locked || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK) {
			if _, err := vfs.Stat(f.Name()); err != nil {
				return 0, err // its creator failed meanwhile, and removed it
			}
			return f.Size()
		}
		if err != nil {
			return 0, err
		}
	}
	err := fmt.Errorf("cannot grow a file that is locked: %w", syscall.EBUSY)
	return 0, &fs.PathError{Op: "map", Path: f.Name(), Err: err}
}

// allocate gives the first size bytes real blocks, so that no store finds the disk
// full. It syncs even a file that was long enough, whose maker may have died first.
func allocate(f *vfs.File, have, size int64) error {
	if err := f.Extend(have, size); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return vfs.SyncDir(vfs.Parent(f.Name()))
}
