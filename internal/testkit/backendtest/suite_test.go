package backendtest

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/libpmem"
	"github.com/pmemkit/pmem/raw"
)

const (
	create  = int(fallback.FileCreate)
	excl    = int(fallback.FileExcl)
	sparse  = int(fallback.FileSparse)
	tmpfile = int(fallback.FileTmpfile)
)

type memFlags = fallback.MemFlags

type backend struct {
	name                           string
	mapFile                        func(path string, size int64, flags int, mode fs.FileMode) ([]byte, bool, error)
	unmap, msync                   func([]byte) error
	isPmem                         func([]byte) bool
	memcpyNodrain, memcpyPersist   func(dst, src []byte)
	memmoveNodrain, memmovePersist func(dst, src []byte)
	memsetNodrain, memsetPersist   func(dst []byte, c byte)
	flush, persist                 func([]byte)
	drain                          func()
	memcpy, memmove                func(dst, src []byte, flags memFlags)
	memset                         func(dst []byte, c byte, flags memFlags)
	deepFlush                      func([]byte)
	deepDrain, deepPersist         func([]byte) error
	hasAutoFlush                   func() (bool, error)
	hasHWDrain                     func() bool
	checkVersion                   func(major, minor uint32) error
	errorMsg                       func() string

	// useStackBuffers makes the calls directly: through a func value, any slice escapes.
	useStackBuffers func(mapped []byte)
}

// withFlags has a call take fallback's type of flags.
func withFlags[Arg []byte | byte, Flags ~uint32](call func([]byte, Arg, Flags)) func([]byte, Arg, memFlags) {
	return func(dst []byte, arg Arg, flags memFlags) { call(dst, arg, Flags(flags)) }
}

func backends() []backend {
	if libpmem.Available {
		return []backend{pureGo, pmdk, either}
	}
	return []backend{pureGo, either}
}

var pureGo = backend{
	name: "fallback",
	mapFile: func(path string, size int64, flags int, mode fs.FileMode) ([]byte, bool, error) {
		return fallback.MapFile(path, size, fallback.MapFlags(flags), mode)
	},
	unmap: fallback.Unmap, msync: fallback.Msync, isPmem: fallback.IsPmem,
	memcpyNodrain: fallback.MemcpyNodrain, memcpyPersist: fallback.MemcpyPersist,
	memmoveNodrain: fallback.MemmoveNodrain, memmovePersist: fallback.MemmovePersist,
	memsetNodrain: fallback.MemsetNodrain, memsetPersist: fallback.MemsetPersist,
	flush: fallback.Flush, persist: fallback.Persist, drain: fallback.Drain,
	memcpy: fallback.Memcpy, memmove: fallback.Memmove, memset: fallback.Memset,
	deepFlush: fallback.DeepFlush, deepDrain: fallback.DeepDrain, deepPersist: fallback.DeepPersist,
	hasAutoFlush: fallback.HasAutoFlush, hasHWDrain: fallback.HasHWDrain,
	checkVersion: fallback.CheckVersion, errorMsg: fallback.ErrorMsg,
	useStackBuffers: func(mapped []byte) {
		var buf [300]byte
		fallback.MemcpyNodrain(mapped, buf[:])
		fallback.MemcpyPersist(buf[:], mapped[:300])
		fallback.MemcpyPersist(mapped, buf[:])
		fallback.MemmoveNodrain(buf[1:], buf[:299])
		fallback.MemmovePersist(buf[:], buf[1:])
		fallback.MemsetNodrain(buf[:], 1)
		fallback.MemsetPersist(buf[:], 2)
		fallback.Flush(buf[:])
		fallback.Drain()
		fallback.Persist(buf[:])
		fallback.Memcpy(mapped, buf[:], 0)
		fallback.Memmove(buf[:], buf[1:], fallback.MemTemporal)
		fallback.Memset(buf[:], 3, fallback.MemNoflush)
		fallback.DeepFlush(buf[:])
	},
}

var pmdk = backend{
	name: "libpmem",
	mapFile: func(path string, size int64, flags int, mode fs.FileMode) ([]byte, bool, error) {
		return libpmem.MapFile(path, size, libpmem.MapFlags(flags), mode)
	},
	unmap: libpmem.Unmap, msync: libpmem.Msync, isPmem: libpmem.IsPmem,
	memcpyNodrain: libpmem.MemcpyNodrain, memcpyPersist: libpmem.MemcpyPersist,
	memmoveNodrain: libpmem.MemmoveNodrain, memmovePersist: libpmem.MemmovePersist,
	memsetNodrain: libpmem.MemsetNodrain, memsetPersist: libpmem.MemsetPersist,
	flush: libpmem.Flush, persist: libpmem.Persist, drain: libpmem.Drain,
	memcpy: withFlags(libpmem.Memcpy), memmove: withFlags(libpmem.Memmove), memset: withFlags(libpmem.Memset),
	deepFlush: libpmem.DeepFlush, deepDrain: libpmem.DeepDrain, deepPersist: libpmem.DeepPersist,
	hasAutoFlush: libpmem.HasAutoFlush, hasHWDrain: libpmem.HasHWDrain,
	checkVersion: libpmem.CheckVersion, errorMsg: libpmem.ErrorMsg,
	useStackBuffers: func(mapped []byte) {
		var buf [300]byte
		libpmem.MemcpyNodrain(mapped, buf[:])
		libpmem.MemcpyPersist(buf[:], mapped[:300])
		libpmem.MemcpyPersist(mapped, buf[:])
		libpmem.MemmoveNodrain(buf[1:], buf[:299])
		libpmem.MemmovePersist(buf[:], buf[1:])
		libpmem.MemsetNodrain(buf[:], 1)
		libpmem.MemsetPersist(buf[:], 2)
		libpmem.Flush(buf[:])
		libpmem.Drain()
		libpmem.Persist(buf[:])
		libpmem.Memcpy(mapped, buf[:], 0)
		libpmem.Memmove(buf[:], buf[1:], libpmem.MemTemporal)
		libpmem.Memset(buf[:], 3, libpmem.MemNoflush)
		libpmem.DeepFlush(buf[:])
	},
}

var either = backend{
	name: "raw",
	mapFile: func(path string, size int64, flags int, mode fs.FileMode) ([]byte, bool, error) {
		return raw.MapFile(path, size, raw.MapFlags(flags), mode)
	},
	unmap: raw.Unmap, msync: raw.Msync, isPmem: raw.IsPmem,
	memcpyNodrain: raw.MemcpyNodrain, memcpyPersist: raw.MemcpyPersist,
	memmoveNodrain: raw.MemmoveNodrain, memmovePersist: raw.MemmovePersist,
	memsetNodrain: raw.MemsetNodrain, memsetPersist: raw.MemsetPersist,
	flush: raw.Flush, persist: raw.Persist, drain: raw.Drain,
	memcpy: withFlags(raw.Memcpy), memmove: withFlags(raw.Memmove), memset: withFlags(raw.Memset),
	deepFlush: raw.DeepFlush, deepDrain: raw.DeepDrain, deepPersist: raw.DeepPersist,
	hasAutoFlush: raw.HasAutoFlush, hasHWDrain: raw.HasHWDrain,
	checkVersion: raw.CheckVersion, errorMsg: raw.ErrorMsg,
	useStackBuffers: func(mapped []byte) {
		var buf [300]byte
		raw.MemcpyNodrain(mapped, buf[:])
		raw.MemcpyPersist(buf[:], mapped[:300])
		raw.MemcpyPersist(mapped, buf[:])
		raw.MemmoveNodrain(buf[1:], buf[:299])
		raw.MemmovePersist(buf[:], buf[1:])
		raw.MemsetNodrain(buf[:], 1)
		raw.MemsetPersist(buf[:], 2)
		raw.Flush(buf[:])
		raw.Drain()
		raw.Persist(buf[:])
		raw.Memcpy(mapped, buf[:], 0)
		raw.Memmove(buf[:], buf[1:], raw.MemTemporal)
		raw.Memset(buf[:], 3, raw.MemNoflush)
		raw.DeepFlush(buf[:])
	},
}

var suite = []struct {
	name string
	run  func(*testing.T, backend)
}{
	{"Create", testCreate},
	{"Resize", testResize},
	{"Tmpfile", testTmpfile},
	{"BadInput", testBadInput},
	{"HugeSize", testHugeSize},
	{"Unmap", testUnmap},
	{"Alignment", testAlignment},
	{"ConcurrentErrors", testConcurrentErrors},
	{"IsPmem", testIsPmem},
	{"Copy", testCopy},
	{"Overlap", testOverlap},
	{"Memset", testMemset},
	{"Large", testLarge},
	{"Flush", testFlush},
	{"Flags", testFlags},
	{"Platform", testPlatform},
	{"CheckVersion", testCheckVersion},
	{"ErrorMsg", testErrorMsg},
	{"ShortDst", testShortDst},
	{"NoAllocation", testNoAllocation},
}

func TestSuite(t *testing.T) {
	for name, value := range map[string]string{"unset": "", "0": "0", "1": "1"} {
		t.Run("force_"+name, func(t *testing.T) {
			if !testenv.WithForce(t, value) {
				return
			}
			for _, b := range backends() {
				for _, test := range suite {
					t.Run(b.name+"/"+test.name, func(t *testing.T) {
						runtime.LockOSThread()
						defer runtime.UnlockOSThread()
						test.run(t, b)
					})
				}
			}
		})
	}
}

// forcedBy says which values of PMEM_IS_PMEM_FORCE make an ordinary file pmem.
var forcedBy = map[string]bool{"": false, "0": false, "1": true, "2": false, "true": false, "-1": false, " +01st": true}

func TestForceIsParsedAsInC(t *testing.T) {
	for name, value := range map[string]string{"two": "2", "word": "true", "negative": "-1", "padded": " +01st"} {
		t.Run(name, func(t *testing.T) {
			if testenv.WithForce(t, value) {
				for _, b := range backends() {
					testIsPmem(t, b)
				}
			}
		})
	}
}

func testIsPmem(t *testing.T, b backend) {
	want := forcedBy[os.Getenv("PMEM_IS_PMEM_FORCE")]
	data, isPmem, err := b.mapFile(filepath.Join(testenv.MemDir(t), "data"), 8192, create, 0o600)
	require.NoError(t, err)
	assert.Equal(t, want, isPmem, b.name)
	assert.Equal(t, want, b.isPmem(data), b.name)
	assert.Equal(t, want, b.isPmem(data[100:200]), b.name)
	assert.Equal(t, want, b.isPmem(make([]byte, 100)), b.name)
	assert.NoError(t, b.unmap(data))
}

func testPlatform(t *testing.T, b backend) {
	assert.False(t, b.hasHWDrain())
	want, err := fallback.HasAutoFlush() // package dax tests it on a made-up sysfs
	require.NoError(t, err)
	got, err := b.hasAutoFlush()
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func testCheckVersion(t *testing.T, b backend) {
	assert.NoError(t, b.checkVersion(1, 0))
	assert.NoError(t, b.checkVersion(raw.MajorVersion, raw.MinorVersion))
	assert.ErrorIs(t, b.checkVersion(0, 0), syscall.EINVAL)
	assert.ErrorContains(t, b.checkVersion(raw.MajorVersion+1, 0), "major version mismatch")
	assert.ErrorContains(t, b.checkVersion(raw.MajorVersion, raw.MinorVersion+1), "minor version mismatch")
}

func testErrorMsg(t *testing.T, b backend) {
	path := filepath.Join(t.TempDir(), "missing")
	_, _, err := b.mapFile(path, 0, 0, 0)
	require.Error(t, err)
	assert.Contains(t, b.errorMsg(), path)
}

// mapNew maps a new file until the test ends.
func (b backend) mapNew(t *testing.T, size int64) (data []byte, path string) {
	path = filepath.Join(testenv.MemDir(t), "data")
	data, _, err := b.mapFile(path, size, create|excl, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.unmap(data)) })
	return data, path
}
