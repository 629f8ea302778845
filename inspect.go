package pmem

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Device describes the storage under a path. Only Linux tells more than the Medium.
type Device struct {
	Medium Medium
	// ID names the DIMMs behind it, and is empty if unknown.
	ID string
	// UnsafeShutdowns counts the power losses at which one of those DIMMs failed to save what had
	// been flushed, and is -1 if unknown. If it has risen under the same ID since data was last
	// known to be whole, that data may be damaged.
	UnsafeShutdowns int64
	// NUMANode is the node nearest to the memory, or -1 if unknown.
	NUMANode int
	// BadBlocks are the parts of the file or device that the kernel knows to be bad, in order.
	// A directory has none.
	BadBlocks []Extent
}

// Inspect describes the storage under a file, a directory or a DAX device, and leaves nothing
// behind. For a directory it describes a new file there, and so needs permission to create one.
//
// If there are bad blocks that it cannot place, Inspect returns an error together with the other
// fields. That happens under device mapper or RAID, and on a DAX device for any user but root.
func Inspect(path string) (Device, error) {
	info, err := vfs.Stat(path)
	switch {
	case err != nil:
		return unknownDevice, packageError(err)
	case info.IsDir():
		return inspectDir(path)
	}
	f, err := vfs.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return unknownDevice, packageError(err)
	}
	defer f.Close() //nolint:errcheck // only read
	device, err := inspectFile(f)
	if err != nil {
		return device, err
	}
	bad, err := nvdimm.BadBlocks(f)
	for _, span := range bad {
		device.BadBlocks = append(device.BadBlocks, Extent{Off: span.Start, Len: span.End - span.Start})
	}
	return device, packageError(err)
}

var unknownDevice = Device{UnsafeShutdowns: -1, NUMANode: -1}

// inspectDir asks a new file, since only a file can be mapped.
func inspectDir(dir string) (Device, error) {
	if f, err := vfs.Open(dir, os.O_RDWR|vfs.Unnamed, 0o600); err == nil {
		defer f.Close() //nolint:errcheck // empty
		return inspectFile(f)
	}
	path := filepath.Join(dir, ".inspect-"+rand.Text())
	f, err := vfs.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		err = fmt.Errorf("cannot create a file there; name one instead: %w", errors.Unwrap(err))
		return unknownDevice, opError("inspect", dir, err)
	}
	device, err := inspectFile(f)
	return device, errors.Join(err, packageError(f.Close()), packageError(vfs.Remove(path)))
}

func inspectFile(f *vfs.File) (Device, error) {
	medium, err := mapping.Probe(f)
	unmappable := errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENODEV) // and so a plain file
	if err != nil && !unmappable {
		return unknownDevice, packageError(err)
	}
	health := nvdimm.Inspect(f)
	return Device{
		Medium:          Medium(medium),
		ID:              health.ID,
		UnsafeShutdowns: health.UnsafeShutdowns,
		NUMANode:        health.NUMANode,
	}, nil
}

// Medium says what lies under a mapping, and so how writes to it become durable.
// As text it is "file", "pmem" or "forced".
type Medium int

const (
	// MediumFile is ordinary storage, made durable by msync.
	MediumFile Medium = iota
	// MediumPmem is persistent memory, a DAX file or device, made durable by
	// flushing the CPU's caches.
	MediumPmem
	// MediumForced is treated as persistent memory, and never counts as power-safe. It is ordinary storage
	// under PMEM_IS_PMEM_FORCE=1, where on a disk msync follows each fence; DAX on volatile memory;
	// or pmem without eADR whose flushes libpmem skips under PMEM_NO_FLUSH=1.
	MediumForced
)

// String returns the medium's name.
func (m Medium) String() string { return mapping.Medium(m).String() }

// MarshalText returns the medium's name.
func (m Medium) MarshalText() ([]byte, error) {
	if !mapping.Medium(m).Valid() {
		return nil, fmt.Errorf("pmem: unknown medium %d", int(m))
	}
	return []byte(m.String()), nil
}

// UnmarshalText accepts a medium's name in any letter case.
func (m *Medium) UnmarshalText(text []byte) error {
	i := slices.Index(mapping.MediumNames, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("pmem: unknown medium %q (want one of %s)", text, strings.Join(mapping.MediumNames, ", "))
	}
	*m = Medium(i)
	return nil
}
