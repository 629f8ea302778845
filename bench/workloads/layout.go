//go:build linux

package workloads

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/wal"
)

// layout is where in memory a writer's records are.
type layout string

const (
	midPage   layout = "mid-page"   // one record, among pages that are in use; the default
	pageEnd   layout = "page-end"   // one that ends where an untouched page begins
	pageStart layout = "page-start" // one that begins where an untouched page ends
	scattered layout = "scattered"  // many, at any alignment
	mixed     layout = "mixed"      // many, end to end, from 32 B to 16 KiB with as many in each doubling
)

// source is the records that a writer appends, round and round.
type source struct {
	records [][]byte
	mapping []byte
}

func newSource(work load) (*source, error) {
	const arena, many = mib, 256
	page := os.Getpagesize()
	mapping, err := unix.Mmap(-1, 0, page+arena+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	// A huge page would bring in the untouched ones. A kernel that has none says EINVAL.
	if err := unix.Madvise(mapping, unix.MADV_NOHUGEPAGE); err != nil && !errors.Is(err, unix.EINVAL) {
		return nil, errors.Join(os.NewSyscallError("madvise", err), unix.Munmap(mapping))
	}
	data, stream := mapping[page:][:arena], rand.NewChaCha8([32]byte{})
	_, _ = stream.Read(data) // It cannot fail.
	random := rand.New(stream)
	s := &source{mapping: mapping}
	add := func(offset, size int) { s.records = append(s.records, data[offset:][:size]) }
	switch work.Layout {
	case pageEnd:
		add(arena-work.Size, work.Size)
	case pageStart:
		add(0, work.Size)
	case scattered:
		for range many {
			add(random.IntN(arena-work.Size), work.Size)
		}
	case mixed:
		for offset := 0; len(s.records) < many; {
			size := int(32 * math.Exp2(9*random.Float64()))
			add(offset, size)
			offset += size
		}
	default:
		for i := range work.Batch {
			add(page+page/4+i*work.Size, work.Size)
		}
	}
	return s, nil
}

// count is how many records take up bytes in our log.
func (s *source) count(bytes int64) int64 {
	var all int64
	for _, record := range s.records {
		all += wal.RecordSize(len(record))
	}
	return bytes * int64(len(s.records)) / all
}

func (s *source) Close() error { return unix.Munmap(s.mapping) }
