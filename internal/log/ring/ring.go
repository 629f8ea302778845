// Package ring keeps the non-volatile buffer: a write-back cache of the last segment.
//
// The ring holds the very bytes that the segment will, so a record has one encoding and one
// position wherever it lies. The segment is durable up to the ring's head, and from there on only
// the ring counts.
package ring

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Ring is an open buffer. Head and ReadAt are safe at any time. Write and SetHead may each run in
// one goroutine, until Close.
type Ring struct {
	file     *vfs.File
	capacity int64
	created  bool // by Claim, and not yet bound
	oversize bool // the file is longer than Claim was asked for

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
			return nil, errors.Join(fmt.Errorf("%w, which holds the buffer %s; each log needs its own", control.ErrLocked, path), file.Close())
		}
		// The last holder of the lock may have removed the file.
		if _, err := vfs.Stat(path); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return &Ring{file: file}, nil
}

// Attach opens the buffer that state, of the log in dir, is bound to: the one at given, if that
// is it, or else the one recorded. It returns nil if state is bound to none. A buffer that is gone
// or is no longer this log's is damage.
func Attach(dir, given string, state *format.Control, writable bool) (*Ring, error) {
	binding := state.Buffer
	if binding.Path == "" {
		return nil, nil
	}
	if given != "" {
		r, err := attach(given, state, writable)
		if err == nil && binding.Home != dir && sameFile(given, binding.Path) && stillHome(dir, state) {
			return nil, errors.Join(lost(given, "belongs to the log in "+binding.Home+", of which this is a copy"), r.Close())
		}
		if given == binding.Path || !errors.Is(err, format.ErrCorrupt) {
			return r, err
		}
	}
	if binding.Home != dir {
		// The buffer may be serving the original, so a copy must not take it unasked.
		return nil, lost(binding.Path, "was bound to this log in "+binding.Home+"; if the log has moved, give its path")
	}
	return attach(binding.Path, state, writable)
}

// stillHome reports whether the log that made state's binding is where it was, and is not dir.
func stillHome(dir string, state *format.Control) bool {
	home := state.Buffer.Home
	if _, err := os.Stat(home); err != nil || sameFile(dir, home) {
		return false
	}
	file, err := control.Open(home, false)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return file.State().Buffer == state.Buffer
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// Stale returns the damage of a buffer that is older than the segments.
func (r *Ring) Stale() error { return lost(r.Path(), "is stale: the segments are ahead of it") }

// Image gives save the buffer's bytes, piece by piece.
func (r *Ring) Image(save func(p []byte, offset int64) (int, error)) (err error) {
	buf, size := make([]byte, chunk), format.RingStart+r.capacity
	for at := int64(0); at < size && err == nil; at += chunk {
		p := buf[:min(chunk, size-at)]
		if err = r.read(p, at); err == nil {
			_, err = save(p, at)
		}
	}
	return err
}

func lost(path, why string) error {
	return &format.Damage{Path: path, Buffer: true, Reason: "the buffer, which may hold the latest records, " + why}
}

func attach(path string, state *format.Control, writable bool) (*Ring, error) {
	flag := os.O_RDONLY
	if writable {
		flag = os.O_RDWR
	}
	r, err := open(path, flag, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, lost(path, "is missing")
	}
	if errors.Is(err, control.ErrLocked) {
		// If its holder has bound it anew, it is lost, and waiting for the lock would not help.
		if peek, why := attach(path, state, false); why == nil {
			err = errors.Join(err, peek.Close())
		} else if errors.Is(why, format.ErrCorrupt) {
			err = why
		}
	}
	if err != nil {
		return nil, err
	}
	if err := r.check(state, writable); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Ring) check(state *format.Control, writable bool) error {
	size, err := r.file.Size()
	if err != nil {
		return err
	}
	if size < format.MinRingSize {
		return lost(r.Path(), "is cut short")
	}
	b, err := r.mapHeader(size, writable)
	if err != nil {
		return err
	}
	switch h, err := format.ParseRingHeader(b); {
	case errors.Is(err, format.ErrVersion):
		return fmt.Errorf("%s: %w", r.Path(), err)
	case string(b[:format.RingStateSize]) == format.RingReleased:
		return lost(r.Path(), "is stale: it has been released since")
	case err != nil:
		return lost(r.Path(), "is wiped or damaged")
	case h.Log != state.Log:
		return lost(r.Path(), "now belongs to log "+h.Log.String())
	case h.Nonce != state.Buffer.Nonce:
		return lost(r.Path(), "is stale: it is from another Open of this log")
	case format.RingStart+h.Capacity > size:
		return lost(r.Path(), "is cut short")
	default:
		r.capacity = h.Capacity
		return nil
	}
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
func (r *Ring) Head() (format.Hint, error) {
	var lines [2 * format.Line]byte
	for range 100 { // a reader can meet SetHead in each line in turn
		if err := r.read(lines[:], format.RingHeads); err != nil {
			return format.Hint{}, err
		}
		if head, ok := format.ParseHints(&lines); ok {
			return head, nil
		}
	}
	return format.Hint{}, lost(r.Path(), "has a damaged head")
}

// SetHead durably moves the head. Only then may the space before it be used again.
func (r *Ring) SetHead(head format.Hint) error {
	var b [format.HintSize]byte
	head.Put(&b)
	// One copy at a time, so that a crash leaves one whole; both, so that damage to one cannot
	// bring back a head whose records have been overwritten.
	for line := range int64(2) {
		if err := r.mapping.Write(b[:], format.RingHeads+line*format.Line); err != nil {
			return err
		}
	}
	return nil
}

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
