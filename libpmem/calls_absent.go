//go:build !libpmem || !cgo

package libpmem

import "io/fs"

const available = false

func mapFile(string, int64, MapFlags, fs.FileMode) ([]byte, bool, error) {
	return nil, false, errUnavailable
}

func unmap([]byte) error             { return errUnavailable }
func msync([]byte) error             { return errUnavailable }
func deepDrain([]byte) error         { return errUnavailable }
func deepPersist([]byte) error       { return errUnavailable }
func hasAutoFlush() (bool, error)    { return false, errUnavailable }
func checkVersion(_, _ uint32) error { return errUnavailable }

func errorMsg() string   { return errUnavailable.Error() }
func hasHWDrain() bool   { return false }
func isPmem([]byte) bool { return false }

// These cannot return an error, and returning at all would claim durability.

func flush([]byte)                    { panic(errUnavailable) }
func deepFlush([]byte)                { panic(errUnavailable) }
func persist([]byte)                  { panic(errUnavailable) }
func drain()                          { panic(errUnavailable) }
func memcpy(_, _ []byte, _ MemFlags)  { panic(errUnavailable) }
func memcpyNodrain(_, _ []byte)       { panic(errUnavailable) }
func memcpyPersist(_, _ []byte)       { panic(errUnavailable) }
func memmove(_, _ []byte, _ MemFlags) { panic(errUnavailable) }
func memmoveNodrain(_, _ []byte)      { panic(errUnavailable) }
func memmovePersist(_, _ []byte)      { panic(errUnavailable) }
func gatherPersist([]byte, [][]byte)  { panic(errUnavailable) }
func memset([]byte, byte, MemFlags)   { panic(errUnavailable) }
func memsetNodrain([]byte, byte)      { panic(errUnavailable) }
func memsetPersist([]byte, byte)      { panic(errUnavailable) }
