//go:build linux

package meter

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/fixture"
)

// Units that several suites report.
const (
	DeviceRead = "device-read-MiB"
	CacheLeft  = "cache-left-MiB"
	Megabytes  = "MB/s"
)

// Mebibytes converts from bytes.
func Mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// CachedBytes is how much of all the files of dirs is in the page cache. It asks the kernel
// itself, so as not to rely on the code that it measures.
func CachedBytes(dirs ...string) (total int64, err error) {
	for _, dir := range dirs {
		err = errors.Join(err, fixture.EachFile(dir, func(f *os.File) error {
			pages, err := cachedPages(f)
			total += pages * int64(os.Getpagesize())
			return err
		}))
	}
	return total, err
}

func cachedPages(f *os.File) (pages int64, err error) {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return 0, err
	}
	mapped, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	states := make([]byte, (len(mapped)-1)/os.Getpagesize()+1)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&states[0])))
	if errno != 0 {
		err = os.NewSyscallError("mincore", errno)
	}
	for _, state := range states {
		pages += int64(state & 1)
	}
	return pages, errors.Join(err, unix.Munmap(mapped))
}

// LiveHeapMiB collects only once, so that what a sync.Pool holds still counts.
func LiveHeapMiB() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}
