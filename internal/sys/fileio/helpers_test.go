package fileio

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "25", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// eachMethod runs test under the given methods, or all eight; PmemDrain on forced pmem.
func eachMethod(t *testing.T, test func(*testing.T, Method), methods ...Method) {
	if methods == nil {
		methods = []Method{Fsync, Fdatasync, OpenSync, OpenDatasync, FsyncDirect, OpenDirect, Msync, PmemDrain}
	}
	for _, m := range methods {
		t.Run(m.String(), func(t *testing.T) {
			force := ""
			if m == PmemDrain {
				force = "1"
			}
			if !testenv.WithForce(t, force) {
				return
			}
			if m.Direct() {
				needDirect(t)
			}
			test(t, m)
		})
	}
}

func needDirect(t *testing.T) {
	if _, _, err := Resolve(newFile(t, noise(0, minBlock)), Options{Method: OpenDirect}); unsupported(err) {
		t.Skip(err)
	}
}

func noise(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

// newFile is on disk, as tmpfs would take direct I/O of any alignment.
func newFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func open(t *testing.T, path string, opts Options) *File {
	f, err := Open(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func openWatched(t *testing.T, size int, opts Options) (*File, *spyfs.FS) {
	path := newFile(t, make([]byte, size))
	spy := spyfs.Mount(t, filepath.Dir(path))
	f := open(t, path, opts)
	spy.Take()
	return f, spy
}

func write(t require.TestingT, f *File, p []byte, off int64) {
	n, err := f.WriteAt(p, off)
	require.NoError(t, err)
	require.Equal(t, len(p), n)
}

// requireBytes names the first difference, where a diff of megabytes would not help.
func requireBytes(t require.TestingT, want, got []byte) {
	require.Len(t, got, len(want))
	for i := range want {
		if want[i] != got[i] {
			require.Failf(t, "wrong byte", "offset %d holds %#x, not %#x", i, got[i], want[i])
		}
	}
}

func requireContent(t require.TestingT, path string, want []byte) {
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	requireBytes(t, want, got)
}
