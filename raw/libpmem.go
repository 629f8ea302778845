//go:build libpmem

//nolint:revive // fallback.go documents each name
package raw

import (
	"io/fs"

	"github.com/pmemkit/pmem/libpmem"
)

const (
	Backend        = "libpmem"
	Available      = libpmem.Available
	MajorVersion   = libpmem.MajorVersion
	MinorVersion   = libpmem.MinorVersion
	FileCreate     = libpmem.FileCreate
	FileExcl       = libpmem.FileExcl
	FileSparse     = libpmem.FileSparse
	FileTmpfile    = libpmem.FileTmpfile
	MemNodrain     = libpmem.MemNodrain
	MemNontemporal = libpmem.MemNontemporal
	MemTemporal    = libpmem.MemTemporal
	MemWC          = libpmem.MemWC
	MemWB          = libpmem.MemWB
	MemNoflush     = libpmem.MemNoflush
)

type (
	MapFlags = libpmem.MapFlags
	MemFlags = libpmem.MemFlags
	Error    = libpmem.Error
)

func MapFile(path string, size int64, flags MapFlags, mode fs.FileMode) (data []byte, isPmem bool, err error) {
	return libpmem.MapFile(path, size, flags, mode)
}
func Unmap(data []byte) error                   { return libpmem.Unmap(data) }
func IsPmem(b []byte) bool                      { return libpmem.IsPmem(b) }
func Msync(b []byte) error                      { return libpmem.Msync(b) }
func Memcpy(dst, src []byte, flags MemFlags)    { libpmem.Memcpy(dst, src, flags) }
func MemcpyNodrain(dst, src []byte)             { libpmem.MemcpyNodrain(dst, src) }
func MemcpyPersist(dst, src []byte)             { libpmem.MemcpyPersist(dst, src) }
func Memmove(dst, src []byte, flags MemFlags)   { libpmem.Memmove(dst, src, flags) }
func MemmoveNodrain(dst, src []byte)            { libpmem.MemmoveNodrain(dst, src) }
func MemmovePersist(dst, src []byte)            { libpmem.MemmovePersist(dst, src) }
func GatherPersist(dst []byte, srcs [][]byte)   { libpmem.GatherPersist(dst, srcs) }
func Memset(dst []byte, c byte, flags MemFlags) { libpmem.Memset(dst, c, flags) }
func MemsetNodrain(dst []byte, c byte)          { libpmem.MemsetNodrain(dst, c) }
func MemsetPersist(dst []byte, c byte)          { libpmem.MemsetPersist(dst, c) }
func Flush(b []byte)                            { libpmem.Flush(b) }
func Drain()                                    { libpmem.Drain() }
func Persist(b []byte)                          { libpmem.Persist(b) }
func DeepFlush(b []byte)                        { libpmem.DeepFlush(b) }
func DeepDrain(b []byte) error                  { return libpmem.DeepDrain(b) }
func DeepPersist(b []byte) error                { return libpmem.DeepPersist(b) }
func HasAutoFlush() (bool, error)               { return libpmem.HasAutoFlush() }
func HasHWDrain() bool                          { return libpmem.HasHWDrain() }
func CheckVersion(major, minor uint32) error    { return libpmem.CheckVersion(major, minor) }
func ErrorMsg() string                          { return libpmem.ErrorMsg() }
