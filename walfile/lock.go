package walfile

import (
	"errors"
	"io/fs"
	"runtime"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/fileio"
)

// ErrLocked reports a second writer of a file, in any process, where either of the two uses
// direct I/O. That rewrites whole blocks, and so would undo the other's writes.
var ErrLocked = errors.New("file is locked by another writer, and direct I/O allows only one")

// openLocked opens a file, which a writer locks until Close: alone under direct I/O, and otherwise shared.
func openLocked(path string, opts *Options) (*fileio.File, error) {
	f, err := fileio.Open(path, opts.forFile())
	if err != nil || opts.ReadOnly || runtime.GOOS != "linux" { // only Linux has direct I/O
		return f, err
	}
	ok, err := f.Handle().TryLock(f.Method().Direct())
	switch {
	case ok:
		return f, nil
	case err == nil:
		err = &fs.PathError{Op: "open", Path: path, Err: ErrLocked}
	case errors.Is(err, syscall.ENOLCK), errors.Is(err, errors.ErrUnsupported):
		return f, nil // a file system without locks still suits one writer
	}
	_ = f.Close() // nothing was written
	return nil, err
}
