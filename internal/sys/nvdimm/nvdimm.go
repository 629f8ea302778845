// Package nvdimm reads what Linux knows about the persistent memory under a file: its DIMMs,
// their unsafe shutdowns, and its bad blocks.
//
// A simulated vfs.Handle answers for itself by having the methods
//
//	Health() nvdimm.Health
//	BadBlocks() []vfs.Span
package nvdimm

import "github.com/pmemkit/pmem/internal/sys/vfs"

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
		}
		return nil
	})
	return health
}

// BadBlocks returns, in order, the parts of a file or a DAX device that are known to be bad.
func BadBlocks(f *vfs.File) (bad []vfs.Span, err error) {
	err = f.Control("list bad blocks of", func(h vfs.Handle) error {
		if simulated, ok := h.(interface{ BadBlocks() []vfs.Span }); ok {
			bad = simulated.BadBlocks()
		}
		return nil
	})
	return bad, err
}
