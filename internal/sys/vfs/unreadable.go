package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
)

// ReadPage is the unit in which a bad sector or poisoned memory makes a file unreadable.
const ReadPage = 4096

// IsUnreadable reports whether err is that of a place which the medium cannot read.
func IsUnreadable(err error) bool { return errors.Is(err, syscall.EIO) }

// ReadFunc is a ReadAt that returns what there is at the end of a file, with or without io.EOF.
type ReadFunc func(p []byte, offset int64) (int, error)

// UpToBadPage reads as much of p as comes before the first unreadable page, and never returns io.EOF.
func (read ReadFunc) UpToBadPage(p []byte, offset int64) (n int, err error) {
	if n, err = read(p, offset); IsUnreadable(err) {
		n = 0
		for more := true; more && n < len(p); {
			page := p[n:min(len(p), n+int(ReadPage-(offset+int64(n))%ReadPage))]
			var got int
			if got, err = read(page, offset+int64(n)); IsUnreadable(err) {
				break
			}
			n, more = n+got, err == nil && got == len(page)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// EachReadable gives use the bytes from one offset up to another or the end of the file, and passes over
// unreadable pages. It returns the offset of the first of those, or -1. use must not keep p.
func (read ReadFunc) EachReadable(from, to int64, use func(p []byte, offset int64) error) (firstBad int64, err error) {
	buf, _ := readBuffers.Get().(*readBuffer)
	defer readBuffers.Put(buf)
	firstBad = -1
	for from < to {
		p := buf[:min(int64(len(buf)), to-from)]
		n, err := read.UpToBadPage(p, from)
		if err != nil && !IsUnreadable(err) {
			return firstBad, err
		}
		if err := use(p[:n], from); err != nil {
			return firstBad, err
		}
		if from += int64(n); err != nil {
			if firstBad < 0 {
				firstBad = from
			}
			from += ReadPage - from%ReadPage
		} else if n < len(p) {
			break
		}
	}
	return firstBad, nil
}

// ReadStart fills p from the start of a file, as far as that exists and the medium can read it, and
// returns the file's identity. Any other failure may pass, and so is an error.
func (d *Dir) ReadStart(path string, p []byte) (Identity, error) {
	file, err := d.Open(path, os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, nil
	}
	if err != nil {
		return Identity{}, err
	}
	defer file.Close() //nolint:errcheck // only read
	info, err := file.Stat()
	if err != nil {
		return Identity{}, err
	}
	if _, err = ReadFunc(file.ReadAt).UpToBadPage(p, 0); IsUnreadable(err) {
		err = nil
	}
	return Identify(info), err
}

type readBuffer [64 * ReadPage]byte

var readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}
