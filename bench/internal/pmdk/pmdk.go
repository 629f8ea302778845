//go:build linux

// Package pmdk calls PMDK from loops in C, so that cgo's cost is not charged to it.
package pmdk

/*
#cgo CFLAGS: -O2 -Wno-deprecated-declarations
#cgo LDFLAGS: -lpmemlog -lpmem
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <libpmem.h>
#include <libpmemlog.h>

static int append_loop(PMEMlogpool *pool, const void *record, size_t size, int count) {
	while (count > 0) {
		if (pmemlog_append(pool, record, size) == 0)
			count--;
		else if (errno == ENOSPC)
			pmemlog_rewind(pool);
		else
			return -1;
	}
	return 0;
}

static int append_each(PMEMlogpool *pool, const char *records, const int32_t *lengths, int kinds, int count) {
	const char *record = records;
	for (int i = 0; count > 0; count--) {
		if (append_loop(pool, record, lengths[i], 1) != 0)
			return -1;
		record += lengths[i];
		if (++i == kinds) {
			i = 0;
			record = records;
		}
	}
	return 0;
}

static size_t copy_loop(char *base, size_t length, size_t offset, const void *record, size_t size, int count) {
	for (; count > 0; count--) {
		if (offset + size > length)
			offset = 0;
		pmem_memcpy_nodrain(base + offset, record, size);
		pmem_drain();
		offset += (size + 63) & ~(size_t)63;
	}
	return offset;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const pageSize = 4096

// Log is a libpmemlog pool that rewinds when it is full. It is safe for concurrent use.
type Log struct{ pool *C.PMEMlogpool }

// CreateLog creates a pool and touches all its pages.
func CreateLog(path string, size int) (*Log, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	pool, err := C.pmemlog_create(name, C.size_t(size), 0o600)
	if pool == nil {
		return nil, fmt.Errorf("pmemlog_create %s: %w", path, err)
	}
	l := &Log{pool}
	if err := l.Append(make([]byte, pageSize), size/pageSize); err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// Append durably appends record, count times. It must not be empty, and must fit the pool.
func (l *Log) Append(record []byte, count int) error {
	if status, err := C.append_loop(l.pool, unsafe.Pointer(&record[0]), C.size_t(len(record)), C.int(count)); status != 0 {
		return fmt.Errorf("pmemlog_append: %w", err)
	}
	return nil
}

// AppendEach durably appends count records, going round those that lie end to end from first on.
func (l *Log) AppendEach(first []byte, lengths []int32, count int) error {
	if status, err := C.append_each(l.pool, (*C.char)(unsafe.Pointer(&first[0])), (*C.int32_t)(&lengths[0]), C.int(len(lengths)), C.int(count)); status != 0 {
		return fmt.Errorf("pmemlog_append: %w", err)
	}
	return nil
}

// Close unmaps the pool.
func (l *Log) Close() error {
	C.pmemlog_close(l.pool)
	return nil
}

// Ring is a mapping that takes bare copies, round and round, from one writer.
type Ring struct {
	base           unsafe.Pointer
	length, offset C.size_t
}

// CreateRing maps a new file and touches all its pages.
func CreateRing(path string, size int) (*Ring, error) {
	r, err := CreatePopulatedRing(path, size)
	if err != nil {
		return nil, err
	}
	return r, r.Append(make([]byte, pageSize), size/pageSize)
}

// CreatePopulatedRing maps a new file, and has the kernel fault all its pages in with one call.
func CreatePopulatedRing(path string, size int) (*Ring, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	base, err := C.pmem_map_file(name, C.size_t(size), C.PMEM_FILE_CREATE, 0o600, nil, nil)
	if base == nil {
		return nil, fmt.Errorf("pmem_map_file %s: %w", path, err)
	}
	r := &Ring{base: base, length: C.size_t(size)}
	if err := unix.Madvise(unsafe.Slice((*byte)(base), size), unix.MADV_POPULATE_WRITE); err != nil {
		return nil, errors.Join(fmt.Errorf("populate %s: %w", path, err), r.Close())
	}
	return r, nil
}

// Append copies record to the next cache line and drains, count times. It must not be empty, and must fit the ring.
func (r *Ring) Append(record []byte, count int) error {
	r.offset = C.copy_loop((*C.char)(r.base), r.length, r.offset, unsafe.Pointer(&record[0]), C.size_t(len(record)), C.int(count))
	return nil
}

// Close unmaps the ring.
func (r *Ring) Close() error {
	if status, err := C.pmem_unmap(r.base, r.length); status != 0 {
		return fmt.Errorf("pmem_unmap: %w", err)
	}
	return nil
}
