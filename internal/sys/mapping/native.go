package mapping

import (
	"errors"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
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
		return viewOn(isPmem), err
	}
	r, err := mapRegion(f, size, writable)
	if err != nil {
		return nil, err
	}
	view := viewOn(r.isPmem)
	view.Data = r.data
	view.Msync = func(off, n int64) error { return r.msync(r.data[off : off+n]) }
	view.Unmap = func() error { return r.unmap(r.data) }
	view.Prefault = func(off, n int64) error { return prefault(r.data, off, n) }
	if mediumOf(view) == File {
		adviseRandom(r.data)
	}
	return view, nil
}

// viewOn returns an empty view of the right medium: the truth, as PMEM_IS_PMEM_FORCE
// amends it. Without flush instructions only msync will do.
func viewOn(isPmem bool) *vfs.View {
	forced, isSet := dax.Forced()
	if isSet && !forced || !cacheline.Supported() {
		return &vfs.View{}
	}
	return &vfs.View{IsPmem: isPmem, Forced: isSet && !isPmem}
}

func mapWithGo(f *os.File, size int64, writable bool) (region, error) {
	data, isPmem, err := dax.Map(f, size, writable)
	return region{data: data, isPmem: isPmem, msync: dax.Msync, unmap: dax.Unmap}, err
}

// uninterrupted repeats call until no signal interrupts it.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
