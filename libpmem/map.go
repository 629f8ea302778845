package libpmem

import (
	"io/fs"
	"math"
	"os"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/simulated"
)

// Available reports whether the program was built with the libpmem tag.
const Available = available

// MapFlags say how [MapFile] opens or creates a file.
type MapFlags int

const (
	// FileCreate creates the file if it is missing, sets its length to size,
	// cutting it if it is longer, and allocates its blocks.
	FileCreate MapFlags = 1 << iota
	// FileExcl makes FileCreate fail if the file exists.
	FileExcl
	// FileSparse makes FileCreate allocate no blocks.
	FileSparse
	// FileTmpfile makes FileCreate create a nameless file in the directory path.
	FileTmpfile
)

// mapped has the length of each live mapping, by its first byte.
var mapped sync.Map

// MapFile maps a whole file or device-DAX node for reading and writing, until
// [Unmap]. It is pmem_map_file.
//
// size must be positive with [FileCreate] and 0 without; for a device it is 0 or
// the device's size. A new file gets the permissions in mode, or 0600 if there
// are none. Neither the file nor its directory is synced. A failed call can leave
// a sparse file of the new size behind, unless [FileExcl] is set.
//
// A DAX device that is not part of an NVDIMM region, such as CXL RAM, is EINVAL.
func MapFile(path string, size int64, flags MapFlags, mode fs.FileMode) (data []byte, isPmem bool, err error) {
	if !Available {
		return nil, false, &fs.PathError{Op: "libpmem: map", Path: path, Err: errUnavailable}
	}
	// C would silently cut each of these short.
	switch {
	case strings.ContainsRune(path, 0):
		return nil, false, invalid(opMapFile, path, "the path has a NUL byte")
	case size < 0 || size > math.MaxInt:
		return nil, false, invalid(opMapFile, path, "the size is negative or too large")
	case MapFlags(int32(flags)) != flags:
		return nil, false, invalid(opMapFile, path, "invalid flags")
	}
	if simulated.Holds(path) {
		data, isPmem, err = simulated.MapFile(path, size, int(flags))
		return data, isPmem, simulatedError(opMapFile, path, err)
	}
	if isDAXWithoutRegion(path) {
		return nil, false, invalid(opMapFile, path, "libpmem cannot map a DAX device outside an NVDIMM region; package fallback can")
	}
	if mode.Perm() == 0 {
		mode = 0o600
	}
	data, isPmem, err = mapFile(path, size, flags, mode.Perm())
	if err == nil {
		mapped.Store(&data[0], len(data))
	}
	return data, isPmem, err
}

// isDAXWithoutRegion finds the devices on which pmem_map_file would crash: it uses their
// NVDIMM namespace without checking that there is one.
func isDAXWithoutRegion(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&fs.ModeCharDevice == 0 {
		return false
	}
	node := dax.NodeOf(info)
	return node.IsDAX() && node.Region() == ""
}

// Unmap is pmem_unmap. Anything but a whole slice from [MapFile] that is still
// mapped is EINVAL, so that a slip cannot unmap the Go heap.
func Unmap(data []byte) error {
	if !Available {
		return errUnavailable
	}
	if simulated.Unmap(data) {
		return nil
	}
	if !mapped.CompareAndDelete(unsafe.SliceData(data), len(data)) {
		return invalid(opUnmap, "", "not a whole, live mapping")
	}
	return unmap(data)
}

// IsPmem reports whether all of b is persistent memory that [MapFile] mapped,
// unless PMEM_IS_PMEM_FORCE gives the answer. It is pmem_is_pmem.
func IsPmem(b []byte) bool {
	if r, ok := simulated.Find(b); Available && ok {
		return r.IsPmem()
	}
	return isPmem(b)
}

func invalid(op, path, message string) error {
	return &Error{Op: op, Path: path, Errno: syscall.EINVAL, Message: message}
}
