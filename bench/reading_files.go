package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func requireDiskRoom(dir string, bytes int64) error {
	var stats unix.Statfs_t
	if err := unix.Statfs(dir, &stats); err != nil {
		return &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if free := int64(stats.Bavail) * int64(stats.Bsize); free < bytes { //nolint:unconvert // The types vary by platform.
		return fmt.Errorf("%s has %d MiB free and this suite needs %d; -disk chooses another place", dir, free>>20, bytes>>20)
	}
	return nil
}

// evictLogFiles drops the files of dir from the page cache. A drive or a hypervisor may still cache them.
func evictLogFiles(dir string) error {
	return eachLogFile(dir, func(f *os.File) error {
		// Only clean pages can be dropped.
		return errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

// cacheLogFiles reads the files of dir into the page cache.
func cacheLogFiles(dir string) error {
	return eachLogFile(dir, func(f *os.File) error {
		_, err := io.Copy(io.Discard, f)
		return err
	})
}

func eachLogFile(dir string, visit func(*os.File) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(visit(f), f.Close()); err != nil {
			return fmt.Errorf("%s: %w", f.Name(), err)
		}
	}
	return nil
}
