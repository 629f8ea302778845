package pmem_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

const regionSize = 256 << 10

// onEachMedium runs test with PMEM_IS_PMEM_FORCE unset, 0 and 1, on a path not yet made.
func onEachMedium(t *testing.T, test func(t *testing.T, path string)) {
	for _, force := range []string{"", "0", "1"} {
		t.Run("force="+force, func(t *testing.T) {
			if testenv.WithForce(t, force) {
				test(t, filepath.Join(testenv.MemDir(t), "region"))
			}
		})
	}
}

func expectedMedium() pmem.Medium {
	if os.Getenv("PMEM_IS_PMEM_FORCE") == "1" && cacheline.Supported() {
		return pmem.MediumForced
	}
	return pmem.MediumFile
}

func mustMap(t *testing.T, path string, opts *pmem.Options) *pmem.Region {
	t.Helper()
	r, err := pmem.Map(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func errorOf[T int | uint64](_ T, err error) error { return err }

// fakeFS has real files, but maps them to memory whose barriers it records. A call
// named in refuse fails with that error.
type fakeFS struct {
	vfs.FS
	isPmem  bool
	refuse  map[string]error
	onMsync func(off int64) error
	events  []string
}

type fakeHandle struct {
	vfs.Handle
	fsys *fakeFS
}

// mount puts fsys under a new directory, and returns a path in it.
func (fsys *fakeFS) mount(t *testing.T) string {
	dir := testenv.MemDir(t)
	fsys.FS = vfs.OS
	t.Cleanup(vfs.Mount(dir, fsys))
	return filepath.Join(dir, "region")
}

func (fsys *fakeFS) record(event string) error {
	fsys.events = append(fsys.events, event)
	return fsys.refuse[event]
}

func (fsys *fakeFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h, err := fsys.FS.OpenFile(path, flag, mode)
	return fakeHandle{h, fsys}, err
}

func (fsys *fakeFS) SyncDir(string) error { return fsys.record("syncdir") }
func (h fakeHandle) Fsync() error         { return h.fsys.record("fsync") }

func (h fakeHandle) Fallocate(off, n int64) error {
	if err := h.fsys.record("fallocate"); err != nil {
		return err
	}
	return h.Truncate(off + n)
}

func (h fakeHandle) Pwrite(p []byte, off int64) (int, error) {
	n, err := h.Handle.Pwrite(p, off)
	if err != nil {
		return n, err
	}
	return n, h.fsys.record("pwrite")
}

func (h fakeHandle) Mmap(size int64, _ bool, _ vfs.Mapper) (*vfs.View, error) {
	fsys := h.fsys
	return &vfs.View{
		Data:   make([]byte, size),
		IsPmem: fsys.isPmem,
		Unmap:  func() error { return nil },
		Msync: func(off, n int64) error {
			if fsys.onMsync != nil {
				return fsys.onMsync(off)
			}
			return fsys.record(fmt.Sprintf("msync %d+%d", off, n))
		},
		Hooks: &vfs.Hooks{
			Stored: func(_, _ int64) {},
			Flush:  func(off, n int64) { _ = fsys.record(fmt.Sprintf("flush %d+%d", off, n)) },
			Fence:  func() { _ = fsys.record("fence") },
		},
	}, fsys.refuse["mmap"]
}
