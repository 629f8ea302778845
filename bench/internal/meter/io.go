//go:build linux

// Package meter measures the I/O and memory of a process.
package meter

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// IOCounts is this process's I/O so far.
type IOCounts struct{ Calls, ReadCalls, Read, Written, StorageRead, StorageWritten int64 }

// ReadIOCounts asks the kernel for the counts.
func ReadIOCounts() (c IOCounts, err error) {
	const path = "/proc/self/io"
	text, err := os.ReadFile(path)
	if err != nil {
		return c, err
	}
	var writes int64
	if _, err := fmt.Sscanf(string(text), "rchar: %d\nwchar: %d\nsyscr: %d\nsyscw: %d\nread_bytes: %d\nwrite_bytes: %d",
		&c.Read, &c.Written, &c.ReadCalls, &writes, &c.StorageRead, &c.StorageWritten); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	c.Calls = c.ReadCalls + writes
	return c, nil
}

// AwaitQuietIO returns once this process has written nothing to storage for a whole window.
func AwaitQuietIO(window time.Duration) error {
	written := int64(-1)
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(window) {
		now, err := ReadIOCounts()
		if err != nil || now.StorageWritten == written {
			return err
		}
		written = now.StorageWritten
	}
	return errors.New("the log is still writing 30 s after its last append")
}

// DeviceReads returns a function that tells how many bytes this process has since read from storage.
func DeviceReads() (func() (int64, error), error) {
	before, err := ReadIOCounts()
	return func() (int64, error) {
		after, err := ReadIOCounts()
		return after.StorageRead - before.StorageRead, err
	}, err
}
