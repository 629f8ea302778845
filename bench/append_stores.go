package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/bench/pmdk"
	"github.com/pmemkit/pmem/wal"
)

// appendStore is a contender in the append suites.
type appendStore interface {
	// Append appends record count times, each durable before the next begins.
	Append(record []byte, count int) error
	Close() error
}

// trimmedStore can drop what it holds while appends go on. The others wrap around or only grow.
type trimmedStore interface{ Trim() error }

// storeSetup says how to open an appendStore.
type storeSetup struct {
	Dir                  string
	Pmem, Growing, Quick bool
}

// trimBytes is how much is appended between trims: a little under one of our
// segments, so that no trim frees two.
func (s storeSetup) trimBytes() int {
	if s.Quick {
		return 1 << 20
	}
	return 60 << 20
}

// workingSet is the size of the files that wrap around. Our trimmed log cycles
// through as much: a segment in use, one prepared, and one to be recycled.
func (s storeSetup) workingSet() int {
	if s.Quick {
		return 4 << 20
	}
	return 3 * 64 << 20
}

type pmemkitStore struct{ *wal.Log }

func openPmemkitStore(s storeSetup) (appendStore, error) {
	log, err := wal.Open(s.Dir, &wal.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	store := pmemkitStore{log}
	if medium := log.Stats().Medium; (medium != pmem.MediumFile) != s.Pmem {
		err = fmt.Errorf("%s has the wrong medium for this suite: %v", s.Dir, medium)
	} else {
		err = store.warm(s)
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return store, nil
}

// warm gets past a new log's small segments, which add up to one of full size,
// and takes a trimmed log once round its working set and a bit.
func (p pmemkitStore) warm(s storeSetup) error {
	record := make([]byte, 256<<10)
	if s.Growing {
		return p.Append(record, s.workingSet()/3/len(record))
	}
	for range 6 {
		if err := errors.Join(p.Append(record, s.trimBytes()/len(record)), p.Trim()); err != nil {
			return err
		}
	}
	return nil
}

func (p pmemkitStore) Append(record []byte, count int) error {
	for range count {
		if _, err := p.Log.Append(record); err != nil {
			return err
		}
	}
	return nil
}

func (p pmemkitStore) Trim() error {
	_, next := p.Bounds()
	return p.TruncateFront(next)
}

func openPmemlogStore(s storeSetup) (appendStore, error) {
	return pmdk.CreateLog(filepath.Join(s.Dir, "pool"), s.workingSet())
}

func openCopyLimit(s storeSetup) (appendStore, error) {
	return pmdk.CreateRing(filepath.Join(s.Dir, "ring"), s.workingSet())
}

const ringBlock = 4096

// fileRing writes round and round a file of zeros, so that no write allocates.
type fileRing struct {
	fd, size, offset int
}

func createFileRing(s storeSetup, flags int) (*fileRing, error) {
	path := filepath.Join(s.Dir, "ring")
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	// Larger writes would leave large folios in the page cache, which are slower to sync.
	zeros := make([]byte, ringBlock)
	for n := 0; n < s.workingSet() && err == nil; n += len(zeros) {
		_, err = file.Write(zeros)
	}
	err = errors.Join(err, file.Sync())
	if flags&unix.O_DIRECT != 0 {
		// Direct writes would pay to evict these pages.
		err = errors.Join(err, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &fileRing{fd: fd, size: s.workingSet()}, nil
}

func (f *fileRing) write(data []byte) error {
	if f.offset+len(data) > f.size {
		f.offset = 0
	}
	n, err := unix.Pwrite(f.fd, data, int64(f.offset))
	if err == nil && n < len(data) {
		err = fmt.Errorf("wrote %d of %d bytes", n, len(data))
	}
	f.offset += len(data)
	return os.NewSyscallError("pwrite", err)
}

func (f *fileRing) Close() error { return unix.Close(f.fd) }

func openFdatasyncStore(s storeSetup) (appendStore, error) {
	ring, err := createFileRing(s, 0)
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
		if err := ring.write(data); err != nil {
			return err
		}
		return os.NewSyscallError("fdatasync", unix.Fdatasync(ring.fd))
	}, nil), nil
}

// directLimit writes each record as whole blocks, from one writer.
type directLimit struct {
	*fileRing
	aligned []byte
}

func openDirectLimit(s storeSetup) (appendStore, error) {
	ring, err := createFileRing(s, unix.O_DIRECT|unix.O_DSYNC)
	if err != nil {
		return nil, err
	}
	aligned, err := unix.Mmap(-1, 0, maxAppendSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, errors.Join(err, ring.Close())
	}
	return directLimit{ring, aligned}, nil
}

func (d directLimit) Append(record []byte, count int) error {
	blocks := d.aligned[:(len(record)+ringBlock-1)&^(ringBlock-1)]
	copy(blocks, record)
	for range count {
		if err := d.write(blocks); err != nil {
			return err
		}
	}
	return nil
}

func (d directLimit) Close() error { return errors.Join(unix.Munmap(d.aligned), d.fileRing.Close()) }
