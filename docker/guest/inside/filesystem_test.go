//go:build inguest && linux

package inside

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/libpmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// A mount is a file system, and what pmemkit should make of it.
type mount struct {
	root   string
	medium pmem.Medium
	auto   walfile.Method
}

func fsdax(t *testing.T) mount {
	return mount{setting(t, "PMEM_DIR"), pmem.MediumPmem, walfile.PmemDrain}
}

func TestFsdax(t *testing.T) { fsdax(t).test(t) }

func TestSector(t *testing.T) {
	require.Regexp(t, `^/dev/pmem\d+s$`, setting(t, "PMEM_DEVICE"))
	mount{setting(t, "PMEM_DIR"), pmem.MediumFile, walfile.OpenDirect}.test(t)
}

func TestDisk(t *testing.T) {
	mount{setting(t, "DISK_DIR"), pmem.MediumFile, walfile.OpenDirect}.test(t)
}

func TestADR(t *testing.T) { checkAutoFlush(t, false) }

func TestEADR(t *testing.T) {
	checkAutoFlush(t, true)
	m := fsdax(t)
	m.testMappings(t)
	m.testLog(t, walfile.Auto)
}

func checkAutoFlush(t *testing.T, want bool) {
	name := filepath.Base(setting(t, "PMEM_DEVICE"))
	domain, err := os.ReadFile("/sys/block/" + name + "/device/../persistence_domain")
	if !errors.Is(err, fs.ErrNotExist) { // absent if the firmware names no domain
		require.NoError(t, err)
	}
	require.Equal(t, want, strings.TrimSpace(string(domain)) == "cpu_cache", "the domain is %q", domain)
	if libpmem.Available {
		has, err := libpmem.HasAutoFlush()
		require.NoError(t, err)
		require.Equal(t, want, has)
	}
}

func (m mount) isPmem() bool { return m.medium == pmem.MediumPmem }

func (m mount) test(t *testing.T) {
	t.Run("mappings", m.testMappings)
	t.Run("RequirePmem", m.testRequirePmem)
	for _, method := range append(walfile.Methods(), walfile.Auto) {
		t.Run(method.String(), func(t *testing.T) {
			if method == walfile.PmemDrain && !m.isPmem() {
				_, err := wal.Open(newDir(t, m.root), logOptions(method))
				require.ErrorIs(t, err, pmem.ErrNotPmem)
				return
			}
			m.testFile(t, method)
			m.testLog(t, method)
		})
	}
}

func (m mount) resolve(method walfile.Method) walfile.Method {
	if method == walfile.Auto {
		return m.auto
	}
	return method
}

func (m mount) testMappings(t *testing.T) {
	path := filepath.Join(newDir(t, m.root), "region")
	checkRegion(t, path, pmem.Options{Size: 2*hugePage + 100}, m.medium)
	checkLibraries(t, path, m.isPmem())

	f, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer f.Close()
	data, err := unix.Mmap(int(f.Fd()), 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED_VALIDATE|unix.MAP_SYNC)
	if !m.isPmem() {
		require.ErrorIs(t, err, unix.EOPNOTSUPP)
		return
	}
	require.NoError(t, err)
	require.NoError(t, unix.Munmap(data))
}

func (m mount) testRequirePmem(t *testing.T) {
	dir := newDir(t, m.root)
	r, regionErr := pmem.Map(filepath.Join(dir, "region"), &pmem.Options{Size: page, RequirePmem: true})
	f, fileErr := walfile.Create(filepath.Join(dir, "file"), page, &walfile.Options{RequirePmem: true})
	l, logErr := wal.Open(filepath.Join(dir, "log"), &wal.Options{RequirePmem: true})
	want := pmem.ErrNotPmem
	if m.isPmem() {
		want = nil
	}
	require.ErrorIs(t, regionErr, want)
	require.ErrorIs(t, fileErr, want)
	require.ErrorIs(t, logErr, want)
	if m.isPmem() {
		require.NoError(t, r.Close())
		require.NoError(t, f.Close())
		require.NoError(t, l.Close())
	}
}

func (m mount) testFile(t *testing.T, method walfile.Method) {
	path := filepath.Join(newDir(t, m.root), "file")
	want := make([]byte, 4*page+100)
	f, err := walfile.Create(path, int64(len(want)), &walfile.Options{Method: method})
	require.NoError(t, err)
	require.Equal(t, m.resolve(method), f.Method())
	require.Equal(t, m.medium, f.Medium())
	data := payload(20)
	for _, off := range []int{5, page - 1, len(want) - len(data)} {
		copy(want[off:], data)
		_, err = f.WriteAt(data, int64(off))
		require.NoError(t, err)
	}
	require.NoError(t, f.Sync())
	require.NoError(t, f.Close())
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

// testLog spans several segments. Record i holds payload(i), or payload(i+shift) from cut on.
func (m mount) testLog(t *testing.T, method walfile.Method) {
	const first, cut, next, shift = 45, 60, 90, 1000
	dir := newDir(t, m.root)
	l, err := wal.Open(dir, logOptions(method))
	require.NoError(t, err)
	stats := l.Stats()
	require.Equal(t, m.resolve(method), stats.Method)
	require.Equal(t, m.medium, stats.Medium)
	require.True(t, stats.PowerSafe)
	appendRange(t, l, 1, 100, 0)
	require.NoError(t, l.TruncateFront(first))
	require.NoError(t, l.TruncateBack(cut))
	appendRange(t, l, cut, cut+10, shift)
	require.NoError(t, l.SetMeta("method", []byte(method.String())))
	require.NoError(t, l.Close())

	l, err = wal.Open(dir, logOptions(method))
	require.NoError(t, err)
	appendRange(t, l, cut+10, next, shift)
	reader, err := wal.Open(dir, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	for _, log := range []*wal.Log{reader, l} {
		index := uint64(first)
		for r, err := range log.Records(first) {
			require.NoError(t, err)
			n := index
			if index >= cut {
				n += shift
			}
			require.Equal(t, payload(n), r.Data, "record %d", index)
			index++
		}
		require.EqualValues(t, next, index)
		_, err = log.Read(first - 1)
		require.ErrorIs(t, err, wal.ErrNotFound)
		meta, _ := log.Meta("method")
		require.Equal(t, method.String(), string(meta))
		require.NoError(t, log.Close())
	}
}

func appendRange(t *testing.T, l *wal.Log, from, to, shift uint64) {
	t.Helper()
	for from < to {
		var records [][]byte
		for ; from < to && len(records) < 8; from++ {
			records = append(records, payload(from+shift))
		}
		last, err := l.Append(records...)
		require.NoError(t, err)
		require.Equal(t, from-1, last)
	}
}
