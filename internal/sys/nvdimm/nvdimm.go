// Package nvdimm reads what Linux knows about the persistent memory under a file: its DIMMs,
// their unsafe shutdowns, and its bad blocks.
//
// A simulated vfs.Handle answers for itself by having the methods
//
//	Health() nvdimm.Health
//	BadBlocks() []vfs.Span
//	BadBlocksOfDisks() []nvdimm.DiskSpan
package nvdimm

import (
	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Health describes the DIMMs under a file.
type Health struct {
	// ID names the DIMMs, and is empty if unknown. Only counts under the same ID can be compared.
	ID string
	// UnsafeShutdowns is the sum of the power losses at which a DIMM failed to flush, or -1 if unknown.
	UnsafeShutdowns int64
	// NUMANode is -1 if unknown.
	NUMANode int
}

// Unknown is the Health of a file that is not on persistent memory.
var Unknown = Health{UnsafeShutdowns: -1, NUMANode: -1}

// Inspect describes the DIMMs under a file or a DAX device.
func Inspect(f *vfs.File) Health {
	health := Unknown
	_ = f.Control("inspect", func(h vfs.Handle) error { // a closed file tells nothing
		if simulated, ok := h.(interface{ Health() Health }); ok {
			health = simulated.Health()
		} else if native := vfs.Native(h); native != nil {
			info, err := native.Stat()
			if err != nil {
				return err
			}
			health = healthOf(dax.NodeOf(info))
		}
		return nil
	})
	return health
}

// BadBlocks returns, in order, the parts of a file or a DAX device that are known to be bad.
// If the hardware has bad blocks that may or may not be in f, the error matches errors.ErrUnsupported
// (under device mapper) or fs.ErrPermission (on a DAX device, for any user but root).
func BadBlocks(f *vfs.File) (bad []vfs.Span, err error) {
	err = f.Control("list bad blocks of", func(h vfs.Handle) error {
		if simulated, ok := h.(interface{ BadBlocks() []vfs.Span }); ok {
			bad = simulated.BadBlocks()
			return nil
		}
		native := vfs.Native(h)
		if native == nil {
			return nil
		}
		info, err := native.Stat()
		if err != nil {
			return err
		}
		if device := dax.NodeOf(info); info.Mode().IsRegular() {
			bad, err = badInFile(device, info.Size(), func() ([]extent, error) { return fileExtents(native) })
		} else {
			bad, err = badInDevice(device)
		}
		return err
	})
	return bad, err
}
