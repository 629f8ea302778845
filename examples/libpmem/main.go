// Libpmem copies a file into a new mapping and makes the copy durable: with
// non-temporal stores and one drain on persistent memory, else with msync.
//
//	go run -tags libpmem ./examples/libpmem SOURCE DESTINATION
//
// Without the tag, package raw makes the same calls in pure Go.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/pmemkit/pmem/raw"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: libpmem SOURCE DESTINATION")
		os.Exit(2)
	}
	size, isPmem, err := copyFile(os.Args[2], os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	how := "msync (not pmem)"
	if isPmem {
		how = "memcpy_nodrain and drain"
		if _, set := os.LookupEnv("PMEM_IS_PMEM_FORCE"); set {
			how += " (PMEM_IS_PMEM_FORCE is set: not power-safe)"
		}
	}
	fmt.Printf("%s copied %d bytes with %s\n", raw.Backend, size, how)
}

// copyFile copies srcPath to dstPath, which must not exist.
func copyFile(dstPath, srcPath string) (size int64, isPmem bool, err error) {
	fi, err := os.Stat(srcPath)
	if err != nil {
		return 0, false, err
	}
	if !fi.Mode().IsRegular() || fi.Size() == 0 {
		return 0, false, fmt.Errorf("%s: only a regular file that is not empty can be mapped", srcPath)
	}
	src, err := os.Open(srcPath)
	if err != nil {
		return 0, false, err
	}
	defer src.Close() //nolint:errcheck // It is only read.

	data, isPmem, err := raw.MapFile(dstPath, fi.Size(), raw.FileCreate|raw.FileExcl, 0o600)
	if err != nil {
		return 0, false, err
	}
	if isPmem {
		err = copyToPmem(data, src)
	} else {
		err = copyToPageCache(data, src)
	}
	if err := errors.Join(err, raw.Unmap(data), syncName(dstPath)); err != nil {
		return 0, false, errors.Join(fmt.Errorf("copy %s to %s: %w", srcPath, dstPath, err), os.Remove(dstPath))
	}
	return fi.Size(), isPmem, nil
}

func copyToPmem(data []byte, src io.Reader) error {
	// The drain waits only for the stores of its own thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	buf := make([]byte, 64<<10)
	for len(data) > 0 {
		n, err := io.ReadFull(src, buf[:min(len(buf), len(data))])
		if err != nil {
			return err
		}
		raw.MemcpyNodrain(data, buf[:n])
		data = data[n:]
	}
	raw.Drain()
	return nil
}

func copyToPageCache(data []byte, src io.Reader) error {
	if _, err := io.ReadFull(src, data); err != nil {
		return err
	}
	return raw.Msync(data)
}

// syncName makes the file's name durable, which mapping it does not.
func syncName(path string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory.
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
