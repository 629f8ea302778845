package medium

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Ring is an open non-volatile buffer: a write-back cache of the last segment. It holds the very bytes that the segment
// will, so a record has one encoding and one position wherever it lies. The segment is durable up to the ring's head,
// and from there on only the ring counts.
//
// It is safe for concurrent use, though writes to the same bytes may mix, and only reads may race Close.
type Ring struct {
	file     *vfs.File
	capacity int64
	created  bool // by Claim, and not yet bound
	endKey   uint64
	counter  *vfs.Dir // of barriers; may be nil
	oversize bool     // the file is longer than Claim was asked for

	// What Claim found of the device.
	shutdowns format.Shutdowns
	onPmem    bool

	life    sync.RWMutex // held by readers, so that Close does not unmap under them
	mapping *mapping.Mapping
}

// open opens and, for writing, locks a buffer.
func open(path string, flag int, mode fs.FileMode) (*Ring, error) {
	file, err := vfs.Open(path, flag, mode)
	if err != nil {
		return nil, err
	}
	if flag != os.O_RDONLY {
		if ok, err := file.TryLock(true); err != nil {
			return nil, errors.Join(err, file.Close())
		} else if !ok {
			return nil, errors.Join(fmt.Errorf("%w, which holds the buffer %s; each log needs its own", store.ErrLocked,
				path), file.Close())
		}
		// The last holder of the lock may have removed the file.
		if _, err := vfs.Stat(path); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return &Ring{file: file}, nil
}

// copyTo writes all of the buffer's bytes.
func (r *Ring) copyTo(dst *vfs.File) (err error) {
	buf, size := make([]byte, chunk), format.RingStart+r.capacity
	for at := int64(0); at < size && err == nil; at += chunk {
		p := buf[:min(chunk, size-at)]
		if err = r.read(p, at); err == nil {
			_, err = dst.WriteAt(p, at)
		}
	}
	return err
}

func (r *Ring) mapHeader(size int64, writable bool) (*[format.RingHeaderSize]byte, error) {
	var err error
	if r.mapping, err = mapping.Map(r.file, min(size, format.MaxRingSize), writable); err != nil {
		return nil, err
	}
	b := new([format.RingHeaderSize]byte)
	return b, r.mapping.ReadOptimistic(b[:min(size, format.RingHeaderSize)], 0)
}

// Path returns the buffer's name.
func (r *Ring) Path() string { return r.file.Name() }

// Capacity returns how many bytes the ring holds.
func (r *Ring) Capacity() int64 { return r.capacity }

// Medium returns what the buffer is on. It must not race Close.
func (r *Ring) Medium() mapping.Medium { return r.mapping.Medium() }

// Write durably stores p, at most Capacity bytes that belong at offset in the head's segment.
func (r *Ring) Write(p []byte, offset int64) error {
	at := offset % r.capacity
	n := min(int64(len(p)), r.capacity-at)
	if err := r.mapping.Write(p[:n], format.RingStart+at); err != nil || n == int64(len(p)) {
		return err
	}
	r.counter.CountSync() // the commit counts as one
	return r.mapping.Write(p[n:], format.RingStart)
}

// ReadAt fills p with what the ring has for offset.
func (r *Ring) ReadAt(p []byte, offset int64) error {
	for len(p) > 0 {
		at := offset % r.capacity
		n := min(int64(len(p)), r.capacity-at)
		if err := r.read(p[:n], format.RingStart+at); err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

func (r *Ring) read(p []byte, at int64) error {
	r.life.RLock()
	defer r.life.RUnlock()
	if r.mapping == nil {
		return fs.ErrClosed
	}
	return r.mapping.ReadOptimistic(p, at)
}

// Head returns the position up to which the segments are durable.
func (r *Ring) Head() (format.End, error) {
	var lines [2 * format.Line]byte
	for range 100 { // a reader can meet SetHead in each line in turn
		if err := r.read(lines[:], format.RingHeads); err != nil {
			return format.End{}, err
		}
		if head, ok := format.ParseEnds(&lines); ok {
			return head, nil
		}
	}
	return format.End{}, lost(r.Path(), "has a damaged head")
}

// SetHead durably moves the head. Only then may the space before it be used again.
func (r *Ring) SetHead(head format.End) error {
	var b [format.EndSize]byte
	head.Put(&b)
	// One copy at a time, so that a crash leaves one whole; both, so that damage to one cannot
	// bring back a head whose records have been overwritten.
	for line := range int64(2) {
		r.counter.CountSync()
		if err := r.mapping.Write(b[:], format.RingHeads+line*format.Line); err != nil {
			return err
		}
	}
	return nil
}

// bypassedBy reports whether a commit of size bytes goes straight to the segment.
func (r *Ring) bypassedBy(size int64) bool { return size > r.capacity/2 }

// Release lets any log take the buffer. The control file must be durably unbound first.
func (r *Ring) Release() error { return r.mapping.Write([]byte(format.RingReleased), 0) }

// Close unmaps and unlocks the buffer.
func (r *Ring) Close() (err error) {
	r.life.Lock()
	defer r.life.Unlock()
	if r.mapping != nil {
		err, r.mapping = r.mapping.Close(), nil
	}
	if r.created {
		_ = vfs.Remove(r.Path()) // at worst it stays, empty
	}
	return errors.Join(err, r.file.Close())
}
