package backendtest

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// kilobytes sums the matching figures that the kernel gives for the mapping of path.
func kilobytes(t *testing.T, path, figure string) (sum int) {
	smaps, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	path, err = filepath.EvalSymlinks(path)
	require.NoError(t, err)
	_, entry, found := strings.Cut(string(smaps), path+"\n")
	require.True(t, found)
	entry, _, _ = strings.Cut(entry, "VmFlags")
	matches := regexp.MustCompile(`(?m)^`+figure+`: +(\d+) kB`).FindAllStringSubmatch(entry, -1)
	require.NotEmpty(t, matches)
	for _, match := range matches {
		n, err := strconv.Atoi(match[1])
		require.NoError(t, err)
		sum += n
	}
	return sum
}

// A flush leaves one trace: like a load, it brings in a page that was never touched.
func TestFlushesReachTheirLines(t *testing.T) {
	if !cacheline.Supported() || os.Getenv("PMEMKIT_TEST_EXEC") != "" {
		t.Skip("this CPU has no flush, or an emulator ignores it")
	}
	for _, b := range backends() {
		for name, flush := range map[string]func([]byte){
			"DeepFlush":   b.deepFlush,
			"DeepPersist": func(data []byte) { assert.NoError(t, b.deepPersist(data)) },
		} {
			data, path := b.mapNew(t, window)
			flush(data[1:1])
			require.Zero(t, kilobytes(t, path, "Rss"), "%s's %s of nothing", b.name, name)
			flush(data[1:100])
			assert.Positive(t, kilobytes(t, path, "Rss"), "%s's %s", b.name, name)
		}
	}
}

func TestSyncsCleanTheirPages(t *testing.T) {
	if vfs.Volatile(t.TempDir()) && os.Getenv("CI") != "true" {
		t.Skip("the temporary directory is in memory, where no page becomes clean")
	}
	const dirty = `(?:Shared|Private)_Dirty`
	for _, b := range backends() {
		path := filepath.Join(t.TempDir(), "data")
		data, _, err := b.mapFile(path, window, create, 0o600)
		require.NoError(t, err)
		for name, sync := range map[string]func([]byte) error{"Msync": b.msync, "DeepDrain": b.deepDrain, "DeepPersist": b.deepPersist} {
			// Another process's sync may clean the page first, but not every time.
			for attempt := 0; kilobytes(t, path, dirty) == 0; attempt++ {
				require.Less(t, attempt, 100, "a store dirties no page")
				data[50]++
			}
			require.NoError(t, sync(data[1:100]))
			assert.Zero(t, kilobytes(t, path, dirty), "%s's %s", b.name, name)
			assert.NoError(t, sync(nil))
		}
		require.NoError(t, b.unmap(data))
	}
}

func TestSyncOfUnmappedMemoryFails(t *testing.T) {
	for _, b := range backends() {
		// The range is far larger than anything that could be mapped into the gap.
		gone, err := unix.Mmap(-1, 0, 1<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
		require.NoError(t, err)
		require.NoError(t, unix.Munmap(gone))
		assert.ErrorIs(t, b.msync(gone), syscall.ENOMEM, b.name)
		assert.ErrorIs(t, b.deepDrain(gone), syscall.ENOMEM, b.name)
	}
}
