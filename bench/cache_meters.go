package main

import (
	"errors"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const deviceRead = "device-read-MiB"

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// rate is the MB/s of passing over all the records in the given time.
func (s storedLog) rate(elapsed time.Duration) float64 {
	return float64(s.Records) * float64(s.Size) / 1e6 / elapsed.Seconds()
}

// quantile sorts latencies, and returns in nanoseconds the one that a share q of them lie below.
func quantile(latencies []time.Duration, q float64) float64 {
	slices.Sort(latencies)
	return float64(latencies[int(q*float64(len(latencies)))])
}

// meterDeviceReads returns a function that tells how many bytes this process has since read from storage.
func meterDeviceReads() (func() (int64, error), error) {
	before, err := readIOCounts()
	return func() (int64, error) {
		after, err := readIOCounts()
		return after.storageRead - before.storageRead, err
	}, err
}

// cachedBytes is how much of all the files of dirs is in the page cache. It asks the kernel
// itself, so as not to rely on the code that it measures.
func cachedBytes(dirs ...string) (total int64, err error) {
	for _, dir := range dirs {
		err = errors.Join(err, eachLogFile(dir, func(f *os.File) error {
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
