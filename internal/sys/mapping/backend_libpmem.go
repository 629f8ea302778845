//go:build libpmem && cgo

package mapping

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/guarded"
	"github.com/pmemkit/pmem/libpmem"
)

// Backend names the code that maps, copies and flushes: "libpmem", or "go" without
// that build tag.
const Backend = "libpmem"

// faultsPanic is false because this back end returns the address that faulted.
const faultsPanic = false

// streamsFrames is false because under this tag libpmem makes every durable store.
const streamsFrames = false

func mapRegion(f *os.File, size int64, writable bool) (region, error) {
	if !writable {
		return mapWithGo(f, size, false) // libpmem cannot map read-only
	}
	info, err := f.Stat()
	if err != nil {
		return region{}, err
	}
	path, err := currentPath(f, info)
	if err != nil {
		return region{}, err
	}
	data, isPmem, err := libpmem.MapFile(path, 0, 0, 0)
	if err != nil {
		return region{}, err
	}
	if int64(len(data)) < size {
		err = fmt.Errorf("size %d is more than the %d bytes there: %w", size, len(data), syscall.EINVAL)
	} else if _, isSet := dax.Forced(); isSet {
		isPmem, err = probePmem(f) // libpmem only repeats the variable
	}
	if err != nil {
		return region{}, errors.Join(err, libpmem.Unmap(data))
	}
	r := region{data: data, isPmem: isPmem, msync: libpmem.Msync, unmap: libpmem.Unmap}
	if !info.Mode().IsRegular() {
		r.msync = flushDevice
	}
	return r, nil
}

// flushDevice stands in for msync, which a DAX device refuses.
func flushDevice(b []byte) error {
	if flushAndDrain(b) != 0 {
		return ErrFault
	}
	return nil
}

// currentPath names f for libpmem, which takes no descriptors. The name under /proc
// holds even if the file has been renamed.
func currentPath(f *os.File, opened fs.FileInfo) (string, error) {
	for _, path := range []string{fmt.Sprintf("/proc/self/fd/%d", f.Fd()), f.Name()} {
		if named, err := os.Stat(path); err == nil && os.SameFile(opened, named) {
			return path, nil
		}
	}
	return "", fmt.Errorf("the file has moved, and /proc is not mounted: %w", os.ErrNotExist)
}

func stream(dst, src []byte) (fault uintptr)         { return guarded.Copy(dst, src, false) }
func streamAndDrain(dst, src []byte) (fault uintptr) { return guarded.Copy(dst, src, true) }
func flush(b []byte) (fault uintptr)                 { return guarded.Flush(b, false) }
func flushAndDrain(b []byte) (fault uintptr)         { return guarded.Flush(b, true) }
func drain()                                         { libpmem.Drain() }
