//go:build linux

package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const ringBlock = 4096

// FileRing writes round and round a file of zeros, so that no write allocates.
type FileRing struct {
	FD           int
	size, offset int
}

// CreateFileRing makes the file, and opens it with flags.
func CreateFileRing(s Setup, flags int) (*FileRing, error) {
	path := filepath.Join(s.Dir, "ring")
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	// Larger writes would leave large folios in the page cache, which are slower to sync.
	zeros := make([]byte, ringBlock)
	for n := 0; n < s.WorkingSet() && err == nil; n += len(zeros) {
		_, err = file.Write(zeros)
	}
	err = errors.Join(err, file.Sync())
	if flags&unix.O_DIRECT != 0 {
		// Direct writes would pay to evict these pages.
		err = errors.Join(err, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &FileRing{FD: fd, size: s.WorkingSet()}, nil
}

// Write writes data at the next place.
func (f *FileRing) Write(data []byte) error {
	if f.offset+len(data) > f.size {
		f.offset = 0
	}
	n, err := unix.Pwrite(f.FD, data, int64(f.offset))
	if err == nil && n < len(data) {
		err = fmt.Errorf("wrote %d of %d bytes", n, len(data))
	}
	f.offset += len(data)
	return os.NewSyscallError("pwrite", err)
}

// Close closes the file.
func (f *FileRing) Close() error { return unix.Close(f.FD) }

// DirectLimit writes each record as whole blocks, from one writer.
type DirectLimit struct {
	*FileRing
	Aligned []byte
}

// Append implements Store.
func (d DirectLimit) Append(record []byte, count int) error {
	blocks := d.Aligned[:(len(record)+ringBlock-1)&^(ringBlock-1)]
	copy(blocks, record)
	for range count {
		if err := d.Write(blocks); err != nil {
			return err
		}
	}
	return nil
}

// Close implements Store.
func (d DirectLimit) Close() error { return errors.Join(unix.Munmap(d.Aligned), d.FileRing.Close()) }
