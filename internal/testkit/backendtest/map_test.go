package backendtest

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/libpmem"
)

func testCreate(t *testing.T, b backend) {
	for mode, want := range map[fs.FileMode]fs.FileMode{0: 0o600, 0o700: 0o700} {
		path := filepath.Join(t.TempDir(), "dé jà")
		data, _, err := b.mapFile(path, 5000, create|excl, mode)
		require.NoError(t, err)
		assert.Equal(t, make([]byte, 5000), data)
		assert.Equal(t, 5000, cap(data))
		b.memcpyPersist(data[4090:], []byte("across pages"))
		require.NoError(t, b.msync(data[4090:4102]))
		require.NoError(t, b.unmap(data))

		data, _, err = b.mapFile(path, 0, 0, 0)
		require.NoError(t, err)
		require.Len(t, data, 5000)
		assert.Equal(t, "across pages", string(data[4090:4102]))
		require.NoError(t, b.unmap(data))

		fi, err := os.Stat(path)
		require.NoError(t, err)
		if runtime.GOOS != "windows" {
			assert.Equal(t, want, fi.Mode())
		}
	}
}

func testResize(t *testing.T, b backend) {
	path := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.WriteFile(path, []byte("abcdef"), 0o600))
	for _, want := range []string{"abcdef\x00\x00", "abc"} {
		data, _, err := b.mapFile(path, int64(len(want)), create, 0o600)
		require.NoError(t, err)
		assert.Equal(t, want, string(data))
		require.NoError(t, b.unmap(data))
		file, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, want, string(file))
	}
}

func testTmpfile(t *testing.T, b backend) {
	dir := t.TempDir()
	data, _, err := b.mapFile(dir, 4096, create|tmpfile, 0o600)
	require.NoError(t, err)
	b.memsetPersist(data, 7)
	assert.EqualValues(t, 7, data[4095])
	require.NoError(t, b.unmap(data))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func testBadInput(t *testing.T, b backend) {
	dir := t.TempDir()
	missing, full, empty := filepath.Join(dir, "missing"), filepath.Join(dir, "full"), filepath.Join(dir, "empty")
	require.NoError(t, os.WriteFile(full, []byte("kept"), 0o600))
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for name, c := range map[string]struct {
		path  string
		size  int64
		flags int
		want  error
	}{
		"negative size":           {full, -1, create, syscall.EINVAL},
		"create without a size":   {missing, 0, create, syscall.EINVAL},
		"size without create":     {full, 2, 0, syscall.EINVAL},
		"unknown flag":            {missing, 4096, create | 1<<10, syscall.EINVAL},
		"highest flag":            {missing, 4096, create | math.MinInt, syscall.EINVAL},
		"tmpfile without create":  {dir, 0, tmpfile, syscall.EINVAL},
		"tmpfile in no directory": {missing, 4096, create | tmpfile, fs.ErrNotExist},
		"missing file":            {missing, 0, 0, fs.ErrNotExist},
		"missing directory":       {filepath.Join(missing, "data"), 4096, create, fs.ErrNotExist},
		"empty path":              {"", 4096, create, fs.ErrNotExist},
		"NUL in the path":         {full + "\x00x", 2, create, syscall.EINVAL},
		"existing file":           {full, 2, create | excl, fs.ErrExist},
		"empty file":              {empty, 0, 0, syscall.EINVAL},
		"directory":               {dir, 0, 0, syscall.EISDIR},
	} {
		data, isPmem, err := b.mapFile(c.path, c.size, c.flags, 0o600)
		assert.ErrorIs(t, err, c.want, name)
		assert.ErrorContains(t, err, c.path, name)
		assert.Nil(t, data, name)
		assert.False(t, isPmem, name)
	}
	assert.NoFileExists(t, missing)
	file, err := os.ReadFile(full)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(file))
}

func testHugeSize(t *testing.T, b backend) {
	path := filepath.Join(testenv.MemDir(t), "data")
	for _, size := range []int64{1 << 60, math.MaxInt64} {
		for _, flags := range []int{create | excl, create | excl | sparse} {
			_, _, err := b.mapFile(path, size, flags, 0o600)
			var errno syscall.Errno
			assert.ErrorAs(t, err, &errno)
			assert.ErrorContains(t, err, path)
			assert.NoFileExists(t, path)
		}
	}
}

func testUnmap(t *testing.T, b backend) {
	page := os.Getpagesize()
	data, _, err := b.mapFile(filepath.Join(t.TempDir(), "data"), int64(2*page), create, 0o600)
	require.NoError(t, err)
	for _, wrong := range [][]byte{nil, data[1:], data[:page], data[page:], make([]byte, 1<<16)} {
		assert.ErrorIs(t, b.unmap(wrong), syscall.EINVAL)
	}
	assert.Equal(t, make([]byte, 2*page), data)
	require.NoError(t, b.unmap(data))
	assert.ErrorIs(t, b.unmap(data), syscall.EINVAL)
}

func testAlignment(t *testing.T, b backend) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows chooses the address")
	}
	data, _ := b.mapNew(t, 4<<20+1)
	assert.Zero(t, uintptr(unsafe.Pointer(&data[0]))%(2<<20))
}

// libpmem keeps errno and its message for each thread, and goroutines move.
func testConcurrentErrors(t *testing.T, b backend) {
	dir := t.TempDir()
	var wg sync.WaitGroup
	for g := range 16 {
		wg.Go(func() {
			path, want := filepath.Join(dir, fmt.Sprintf("file-%02d", g)), fs.ErrNotExist
			if g%2 == 0 {
				want = syscall.EISDIR
				assert.NoError(t, os.Mkdir(path, 0o700))
			}
			for range 200 {
				_, _, err := b.mapFile(path, 0, 0, 0)
				if !assert.ErrorIs(t, err, want) {
					return
				}
				message := err.Error()
				if cerr := (*libpmem.Error)(nil); errors.As(err, &cerr) {
					message = cerr.Message
				}
				if !assert.Contains(t, message, path) {
					return
				}
				runtime.Gosched()
			}
		})
	}
	wg.Wait()
}
