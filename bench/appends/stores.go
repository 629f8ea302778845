//go:build linux

package appends

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/pmdk"
)

func openPmemlogStore(s driver.Setup) (driver.Store, error) {
	return pmdk.CreateLog(filepath.Join(s.Dir, "pool"), s.WorkingSet())
}

func openCopyLimit(s driver.Setup) (driver.Store, error) {
	return pmdk.CreateRing(filepath.Join(s.Dir, "ring"), s.WorkingSet())
}

func openFdatasyncStore(s driver.Setup) (driver.Store, error) {
	ring, err := driver.CreateFileRing(s, 0)
	if err != nil {
		return nil, err
	}
	var joined []byte
	return newGroupedStore(ring, func(_ uint64, records [][]byte) error {
		data := records[0]
		if len(records) > 1 {
			joined = joined[:0]
			for _, record := range records {
				joined = append(joined, record...)
			}
			data = joined
		}
		if err := ring.Write(data); err != nil {
			return err
		}
		return os.NewSyscallError("fdatasync", unix.Fdatasync(ring.FD))
	}, nil), nil
}

func openDirectLimit(s driver.Setup) (driver.Store, error) {
	ring, err := driver.CreateFileRing(s, unix.O_DIRECT|unix.O_DSYNC)
	if err != nil {
		return nil, err
	}
	aligned, err := unix.Mmap(-1, 0, maxAppendSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, errors.Join(err, ring.Close())
	}
	return driver.DirectLimit{FileRing: ring, Aligned: aligned}, nil
}
