package libpmem

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

const (
	opMapFile = "pmem_map_file"
	opUnmap   = "pmem_unmap"
)

var errUnavailable = fmt.Errorf("%w: built without -tags libpmem", errors.ErrUnsupported)

// Error is a failed call. It matches its Errno under [errors.Is].
type Error struct {
	Op      string // the C function
	Path    string // empty if the call takes none
	Errno   syscall.Errno
	Message string // libpmem's, fetched on the thread that failed
}

func (e *Error) Error() string {
	where := e.Op
	if e.Path != "" {
		where += " " + e.Path
	}
	return fmt.Sprintf("libpmem: %s: %v (%s)", where, e.Errno, e.Message)
}

// Unwrap returns the errno.
func (e *Error) Unwrap() error {
	return e.Errno
}

// simulatedError gives a simulator's error the type of libpmem's own.
func simulatedError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Path: path, Errno: dax.Errno(err), Message: err.Error()}
}

// ErrorMsg returns the last message of the calling OS thread, so it means
// something only under [runtime.LockOSThread]. An [Error] already carries the
// right message. It is pmem_errormsg.
func ErrorMsg() string {
	return errorMsg()
}

// The version of libpmem's interface that this package binds.
const (
	MajorVersion = 1
	MinorVersion = 1
)

// CheckVersion returns an error unless the linked library has this major version
// and at least this minor one. It is pmem_check_version.
func CheckVersion(major, minor uint32) error {
	return checkVersion(major, minor)
}
