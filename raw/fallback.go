//go:build !libpmem

package raw

import (
	"io/fs"

	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/internal/sys/dax"
)

// Backend names the package behind this one: "fallback", or "libpmem" under that build tag.
// Package pmem's Backend calls the first "go".
const Backend = "fallback"

// Available is true: the calls work under either build.
const Available = fallback.Available

// The version of libpmem's interface.
const (
	MajorVersion = fallback.MajorVersion
	MinorVersion = fallback.MinorVersion
)

// The flags of [MapFile].
const (
	FileCreate  = fallback.FileCreate
	FileExcl    = fallback.FileExcl
	FileSparse  = fallback.FileSparse
	FileTmpfile = fallback.FileTmpfile
)

// The flags of [Memcpy], [Memmove] and [Memset].
const (
	MemNodrain     = fallback.MemNodrain
	MemNontemporal = fallback.MemNontemporal
	MemTemporal    = fallback.MemTemporal
	MemWC          = fallback.MemWC
	MemWB          = fallback.MemWB
	MemNoflush     = fallback.MemNoflush
)

// MapFlags say how [MapFile] opens or creates a file.
type MapFlags = fallback.MapFlags

// MemFlags tune [Memcpy], [Memmove] and [Memset].
type MemFlags = fallback.MemFlags

// Error is a failed call. It matches its Errno under [errors.Is].
type Error = fallback.Error

// MapFile maps a whole file or device-DAX node for reading and writing, until [Unmap].
func MapFile(path string, size int64, flags MapFlags, mode fs.FileMode) (data []byte, isPmem bool, err error) {
	data, isPmem, err = fallback.MapFile(path, size, flags, mode)
	return data, isPmem, asError("pmem_map_file", path, err)
}

// Unmap removes a mapping, which must be a whole slice from [MapFile].
func Unmap(data []byte) error { return asError("pmem_unmap", "", fallback.Unmap(data)) }

// IsPmem reports whether all of b is persistent memory that [MapFile] mapped.
func IsPmem(b []byte) bool { return fallback.IsPmem(b) }

// Msync makes b, any part of a mapped file, durable whether or not it is pmem.
// For device DAX, use [Persist].
func Msync(b []byte) error { return asError("pmem_msync", "", fallback.Msync(b)) }

// Memcpy copies src to the start of dst, which it must not overlap. With no flags it persists.
func Memcpy(dst, src []byte, flags MemFlags) { fallback.Memcpy(dst, src, flags) }

// MemcpyNodrain is [Memcpy] up to the drain.
func MemcpyNodrain(dst, src []byte) { fallback.MemcpyNodrain(dst, src) }

// MemcpyPersist is [MemcpyNodrain] and [Drain].
func MemcpyPersist(dst, src []byte) { fallback.MemcpyPersist(dst, src) }

// Memmove is [Memcpy] for slices that may overlap. It need not flush if both start at one address.
func Memmove(dst, src []byte, flags MemFlags) { fallback.Memmove(dst, src, flags) }

// MemmoveNodrain is [Memmove] up to the drain.
func MemmoveNodrain(dst, src []byte) { fallback.MemmoveNodrain(dst, src) }

// MemmovePersist is [MemmoveNodrain] and [Drain].
func MemmovePersist(dst, src []byte) { fallback.MemmovePersist(dst, src) }

// GatherPersist copies srcs back to back to the start of dst, and makes them durable with one drain.
// Under -tags libpmem it is one call into C.
func GatherPersist(dst []byte, srcs [][]byte) { fallback.GatherPersist(dst, srcs) }

// Memset fills dst with c. With no flags it persists.
func Memset(dst []byte, c byte, flags MemFlags) { fallback.Memset(dst, c, flags) }

// MemsetNodrain is [Memset] up to the drain.
func MemsetNodrain(dst []byte, c byte) { fallback.MemsetNodrain(dst, c) }

// MemsetPersist is [MemsetNodrain] and [Drain].
func MemsetPersist(dst []byte, c byte) { fallback.MemsetPersist(dst, c) }

// Flush begins to write back the cache lines that b touches.
func Flush(b []byte) { fallback.Flush(b) }

// Drain waits for the flushes and Nodrain calls of this OS thread.
func Drain() { fallback.Drain() }

// Persist is [Flush] and [Drain].
func Persist(b []byte) { fallback.Persist(b) }

// DeepFlush is [Flush], even where the platform flushes caches on power loss.
func DeepFlush(b []byte) { fallback.DeepFlush(b) }

// DeepDrain waits until the flushed b has also left the memory controller's queues.
func DeepDrain(b []byte) error { return fallback.DeepDrain(b) }

// DeepPersist is [DeepFlush] and [DeepDrain].
func DeepPersist(b []byte) error { return fallback.DeepPersist(b) }

// HasAutoFlush reports whether the platform flushes CPU caches on power loss (eADR).
func HasAutoFlush() (bool, error) { return fallback.HasAutoFlush() }

// HasHWDrain reports whether the CPU has an instruction that drains the memory controller.
func HasHWDrain() bool { return fallback.HasHWDrain() }

// CheckVersion fails unless the back end has this major version and at least this minor one.
func CheckVersion(major, minor uint32) error { return fallback.CheckVersion(major, minor) }

// ErrorMsg returns the last failure's message. Prefer an [Error]'s, which no other call can replace.
func ErrorMsg() string { return fallback.ErrorMsg() }

// asError gives libpmem's type of error to the three calls for which fallback has another.
func asError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Path: path, Errno: dax.Errno(err), Message: err.Error()}
}
