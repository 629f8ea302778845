package mapping

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/raw"
)

// region is a real mapping, with the calls of whichever library made it.
type region struct {
	data   []byte
	isPmem bool // the truth, whatever PMEM_IS_PMEM_FORCE says
	msync  func([]byte) error
	unmap  func([]byte) error
}

// mapNative is the vfs.Mapper for real files.
func mapNative(f *os.File, size int64, writable bool) (*vfs.View, error) {
	if size == 0 {
		isPmem, err := probePmem(f)
		return viewOn(f, isPmem), err
	}
	r, err := mapRegion(f, size, writable)
	if err != nil {
		return nil, err
	}
	view := viewOn(f, r.isPmem)
	view.Data = r.data
	view.Msync = func(off, n int64) error { return r.msync(r.data[off : off+n]) }
	view.Unmap = func() error { return r.unmap(r.data) }
	view.Prefault = func(off, n int64) error { return prefault(r.data, off, n) }
	if mediumOf(view) == File || view.Cached {
		adviseRandom(r.data)
	}
	return view, nil
}

// viewOn returns an empty view of the right medium: the truth, as PMEM_IS_PMEM_FORCE
// amends it. Without flush instructions only msync will do.
func viewOn(f *os.File, isPmem bool) *vfs.View {
	forced, isSet := dax.Forced()
	if isSet && !forced || !cacheline.Supported() {
		return &vfs.View{}
	}
	durable := isPmem && survivesPowerLoss(f)
	cached := isSet && !isPmem && !vfs.InMemory(f)
	return &vfs.View{IsPmem: durable, Forced: (isSet || isPmem) && !durable, Cached: cached}
}

// mapRegion maps through raw where it can. raw takes a path, as libpmem does, and maps all of the
// file for writing. So a read-only mapping is made from the descriptor, by the code that is under
// fallback. So is one of a file that cannot be opened again, and that attempt's error is the one to report.
func mapRegion(f *os.File, size int64, writable bool) (region, error) {
	if writable {
		if r, ok := mapWithRaw(f, size); ok {
			return r, nil
		}
	}
	data, isPmem, err := dax.Map(f, size, writable)
	return region{data: data, isPmem: isPmem, msync: dax.Msync, unmap: dax.Unmap}, err
}

func mapWithRaw(f *os.File, size int64) (r region, ok bool) {
	// Only this name is sure to be f's, whatever is renamed meanwhile. It needs Linux's /proc.
	path := fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	opened, openedErr := f.Stat()
	named, namedErr := os.Stat(path)
	if openedErr != nil || namedErr != nil || !os.SameFile(opened, named) {
		return region{}, false
	}
	data, isPmem, err := raw.MapFile(path, 0, 0, 0)
	if err != nil {
		return region{}, false
	}
	if _, isSet := dax.Forced(); isSet {
		isPmem, err = probePmem(f) // raw only repeats the variable
	}
	if err != nil || int64(len(data)) < size {
		_ = raw.Unmap(data) // nothing was written
		return region{}, false
	}
	r = region{data: data, isPmem: isPmem, msync: raw.Msync, unmap: raw.Unmap}
	if !opened.Mode().IsRegular() {
		r.msync = flushDevice
	}
	return r, true
}

// flushDevice stands in for msync, which a DAX device refuses.
func flushDevice(b []byte) error {
	if flushAndDrain(b) != 0 {
		return ErrFault
	}
	return nil
}

// uninterrupted repeats call until no signal interrupts it.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
