package fallback

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// Error is a failed call, other than [MapFile], [Unmap] and [Msync]. It matches its Errno
// under [errors.Is].
type Error struct {
	Op      string // libpmem's name for the call
	Path    string // empty if the call takes none
	Errno   syscall.Errno
	Message string
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the errno.
func (e *Error) Unwrap() error { return e.Errno }

var lastMessage atomic.Value // a string

// ErrorMsg returns the message of the last call that failed, or "". libpmem keeps one for
// each thread; this one is the whole process's, so prefer the error that a call returns.
func ErrorMsg() string {
	message, _ := lastMessage.Load().(string)
	return message
}

// record keeps err's message for ErrorMsg.
func record(err error) error {
	lastMessage.Store(err.Error())
	return err
}

func newError(op string, cause error) error {
	if cause == nil {
		return nil
	}
	return record(&Error{Op: op, Errno: dax.Errno(cause), Message: fmt.Sprintf("fallback: %s: %v", op, cause)})
}

// The version of libpmem's interface that this package implements.
const (
	MajorVersion = 1
	MinorVersion = 1
)

// CheckVersion returns an error unless this package has this major version and at least
// this minor one.
func CheckVersion(major, minor uint32) error {
	var err error
	if major != MajorVersion {
		err = fmt.Errorf("major version mismatch (%d is wanted, this is %d): %w", major, MajorVersion, syscall.EINVAL)
	} else if minor > MinorVersion {
		err = fmt.Errorf("minor version mismatch (%d is wanted, this is %d): %w", minor, MinorVersion, syscall.EINVAL)
	}
	return newError("pmem_check_version", err)
}
