package medium

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// locate opens the buffer that state, of the log in dir, is bound to: the one at given, if that
// is it, or else the one recorded. It returns nil if state is bound to none. A buffer that is gone
// or is no longer this log's is damage.
func locate(dir, given string, state *format.Control, writable bool) (*Ring, error) {
	binding := state.Buffer
	if binding.Path == "" {
		return nil, nil
	}
	if given != "" {
		r, err := attach(given, state, writable)
		if err == nil && binding.Home != dir && sameFile(given, binding.Path) && stillHome(dir, state) {
			return nil, errors.Join(lost(given, "belongs to the log in "+binding.Home+", of which this is a copy"),
				r.Close())
		}
		if given == binding.Path || !errors.Is(err, format.ErrCorrupt) {
			return r, err
		}
	}
	if binding.Home == dir || sameFile(dir, binding.Home) {
		return attach(binding.Path, state, writable)
	}
	if !writable && hasWriter(dir) && !stillHome(dir, state) {
		return attachFromElsewhere(dir, state)
	}
	// The buffer may be serving the original, so a copy must not take it unasked.
	return nil, lost(binding.Path, "was bound to this log in "+binding.Home+"; if the log has moved, give its path")
}

// attachFromElsewhere reads the buffer of a live writer that has other paths for the same files, as one in another
// container does. The buffer may be on the log's own volume. If it cannot be found, that is no damage.
func attachFromElsewhere(dir string, state *format.Control) (*Ring, error) {
	binding := state.Buffer
	paths := []string{binding.Path}
	if relative, err := filepath.Rel(binding.Home, binding.Path); err == nil {
		paths = append(paths, filepath.Join(dir, relative))
	}
	for _, path := range paths {
		if r, err := attach(path, state, false); !errors.Is(err, format.ErrCorrupt) {
			return r, err
		}
	}
	return nil, fmt.Errorf("%w: the log's writer has its buffer at %s, which is not there for this process; "+
		"give its path",
		fs.ErrInvalid, binding.Path)
}

// hasWriter reports whether a live writer holds the control file in dir, which it never does a copy's.
func hasWriter(dir string) bool {
	return inDir(dir, func(d *vfs.Dir) bool { return store.HasOtherWriter(d, true) })
}

// stillHome reports whether the log that made state's binding is where it was, and is not dir.
func stillHome(dir string, state *format.Control) bool {
	home := state.Buffer.Home
	if _, err := os.Stat(home); err != nil || sameFile(dir, home) {
		return false
	}
	return inDir(home, func(d *vfs.Dir) (bound bool) {
		_ = store.Peek(d, func(at *format.Control) error {
			bound = at.Buffer == state.Buffer
			return nil
		})
		return bound
	})
}

// inDir is false if the directory does not open.
func inDir(path string, test func(*vfs.Dir) bool) bool {
	dir, err := vfs.OpenDir(path)
	if err != nil {
		return false
	}
	defer dir.Close() //nolint:errcheck // only read
	return test(dir)
}

func sameFile(a, b string) bool {
	first, errA := vfs.Stat(a)
	second, errB := vfs.Stat(b)
	return errA == nil && errB == nil && vfs.SameFile(first, second)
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
	if errors.Is(err, store.ErrLocked) {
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
		r.capacity, r.endKey = h.Capacity, format.EndKey(h.Nonce)
		return nil
	}
}

// Discover returns the binding and the head of the buffer at Path, for a log that has lost its control
// file. They are zero if there is no Path, or the buffer has been released.
func (r *Source) Discover(log format.LogID) (binding format.Binding, head format.End, err error) {
	if r.Path == "" {
		return binding, head, nil
	}
	ring, err := open(r.Path, os.O_RDONLY, 0)
	if err != nil {
		return binding, head, err
	}
	defer ring.Close() //nolint:errcheck // only read
	size, err := ring.file.Size()
	if err != nil || size < format.MinRingSize {
		return binding, head, err
	}
	b, err := ring.mapHeader(size, false)
	if err != nil {
		return binding, head, err
	}
	h, err := format.ParseRingHeader(b)
	if err != nil {
		return binding, head, nil //nolint:nilerr // it holds nothing that can be found
	}
	if h.Log != log {
		return binding, head, fmt.Errorf("%w: the buffer %s belongs to log %s", fs.ErrInvalid, r.Path, h.Log)
	}
	binding = (format.Binding{Nonce: h.Nonce, Path: r.Path})
	if h.Home == format.HomeOf(r.Dir) {
		binding.Home = r.Dir
	}
	head, _ = ring.Head() // without one, it holds nothing that can be found
	return binding, head, nil
}
