package vfs

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

type mount struct {
	dir  string // absolute, with a trailing separator
	fsys FS
	gone atomic.Bool
}

var (
	mountsMu sync.Mutex               // orders updates
	mounts   atomic.Pointer[[]*mount] // an immutable list; nil when empty
	osMount  = &mount{fsys: OS}
)

// Mount sends prefix and the paths under it to fsys, unchanged, until unmount is
// called. The longest prefix wins, and among equals the latest.
func Mount(prefix string, fsys FS) (unmount func()) {
	added := &mount{dir: asDir(prefix), fsys: fsys}
	updateMounts(func(list []*mount) []*mount { return append(list, added) })
	return func() {
		added.gone.Store(true)
		updateMounts(func(list []*mount) []*mount {
			return slices.DeleteFunc(list, func(m *mount) bool { return m == added })
		})
	}
}

// IsRoot reports whether a clean, absolute path has no directory above it: it is the operating
// system's root, or a simulated file system's.
func IsRoot(path string) bool {
	m := route(path)
	return filepath.Dir(path) == path || m != osMount && !isOverlay(m.fsys) && m.dir == asDir(path)
}

func updateMounts(change func([]*mount) []*mount) {
	mountsMu.Lock()
	defer mountsMu.Unlock()
	var list []*mount
	if old := mounts.Load(); old != nil {
		list = slices.Clone(*old)
	}
	if list = change(list); len(list) == 0 {
		mounts.Store(nil)
		return
	}
	mounts.Store(&list)
}

// AnyMounted reports whether anything is mounted, as only a test does.
func AnyMounted() bool { return mounts.Load() != nil }

// Mounts yields each FS that is mounted.
func Mounts(yield func(FS) bool) {
	if list := mounts.Load(); list != nil {
		for _, m := range *list {
			if !yield(m.fsys) {
				return
			}
		}
	}
}

// At returns the FS that serves path.
func At(path string) FS { return route(path).fsys }

func route(path string) *mount {
	best := osMount
	list := mounts.Load()
	if list == nil {
		return best
	}
	dir := asDir(path)
	for _, m := range *list {
		if len(m.dir) >= len(best.dir) && strings.HasPrefix(dir, m.dir) {
			best = m
		}
	}
	return best
}

func asDir(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	const separator = string(filepath.Separator)
	return strings.TrimSuffix(path, separator) + separator
}
