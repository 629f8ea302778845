//go:build linux

// Package salvage measures what it costs to make a damaged log whole.
package salvage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

// Suite is the salvage suite.
var Suite = harness.Suite{
	Name: "salvage",
	Doc:  "Salvage from a cold page cache: one damaged record in 4 GiB, beside Verify; and a segment of garbage of 64 MiB, 256 MiB and 1 GiB.",
	Run:  runSalvage,
}

func runSalvage(r *harness.Run) error {
	if !r.Selected(verifying) && !r.Selected(salvaging) {
		return nil
	}
	size := fixture.LogBytes(r, 4<<30)
	if err := fixture.RequireRoom(r.Disk, size+size/8); err != nil {
		return err
	}
	if err := oneRecord(r, size); err != nil {
		return err
	}
	var perByte []float64
	for _, size := range []int64{size / 64, size / 16, size / 4} {
		cell := fmt.Sprintf("damage=garbage/KiB=%d", size>>10)
		if err := r.Compare(cell, harness.Contender{Name: salvaging, Round: func() (harness.Sample, error) { return garbage(r, size) }}); err != nil {
			return err
		}
		perByte = append(perByte, r.Median(cell, salvaging, "ns/op")/float64(size))
	}
	r.Report("garbage: time a byte, at the largest size against the smallest", perByte[2]/perByte[0])
	return nil
}

// oneRecord has each Salvage meet a newly damaged record, and each Verify a sound log.
func oneRecord(r *harness.Run, size int64) error {
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	s := fixture.KibibyteLog(dir, size)
	log, err := fixture.OpenFilled(s, wal.Options{SegmentSize: size / 64})
	if err != nil {
		return err
	}
	segments := log.Segments()
	if err := log.Close(); err != nil {
		return err
	}
	cell, victim := fmt.Sprintf("damage=record/MiB=%d", size>>20), segments[len(segments)/2]
	index := victim.First
	err = r.Compare(cell,
		harness.Contender{Name: verifying, Round: func() (harness.Sample, error) { return inNewProcess(r, request{Dir: dir, Op: verifying}) }},
		harness.Contender{Name: salvaging, Round: func() (harness.Sample, error) {
			index += 2
			if err := spoilRecord(victim.Path, index, s.Size); err != nil {
				return nil, err
			}
			return inNewProcess(r, request{dir, salvaging, []wal.Range{{First: index, Next: index + 1}}})
		}})
	r.Report("one damaged record: time against Verify", r.Ratio(cell, salvaging, verifying, "ns/op"))
	r.Report("one damaged record: peak heap, MiB", r.Median(cell, salvaging, peakHeap))
	return errors.Join(err, fixture.Discard(dir, r.Quick))
}

// garbage salvages a log in which a segment of the given size has only its header left.
func garbage(r *harness.Run, size int64) (harness.Sample, error) {
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return nil, err
	}
	log, err := fixture.Open(fixture.Log{Dir: dir}, wal.Options{SegmentSize: 64 << 10})
	if err != nil {
		return nil, err
	}
	// The large batch gets a segment made to fit, and the last does not fit in what that leaves.
	record := make([]byte, 64<<10)
	large := slices.Repeat([][]byte{record}, int(size)/len(record))
	for _, batch := range [][][]byte{{nil}, large, {record}} {
		if _, err := log.Append(batch...); err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	victim := log.Segments()[1]
	if err := errors.Join(log.Close(), fillWithGarbage(victim)); err != nil {
		return nil, err
	}
	sample, err := inNewProcess(r, request{dir, salvaging, []wal.Range{{First: 2, Next: 2 + uint64(len(large))}}})
	return sample, errors.Join(err, fixture.Discard(dir, r.Quick))
}

// dataStart is where docs/format.md puts a segment's first record.
const dataStart = 4096

// spoilRecord flips a bit in the data of a segment's record, which has the given size.
func spoilRecord(path string, index uint64, size int) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// An index is in its record's header, and then begins its data.
	mark := binary.LittleEndian.AppendUint64(nil, index)
	header := int(wal.RecordSize(0))
	for at := dataStart; at+header+size < len(content); at += len(mark) {
		if data := content[at+header:]; bytes.HasPrefix(content[at+8:], mark) && bytes.HasPrefix(data, mark) {
			data[size/2] ^= 1
			return os.WriteFile(path, content, 0o600)
		}
	}
	return fmt.Errorf("%s lacks record %d", path, index)
}

func fillWithGarbage(segment wal.Segment) error {
	f, err := os.OpenFile(segment.Path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.CopyN(io.NewOffsetWriter(f, dataStart), rand.NewChaCha8([32]byte{}), segment.Size-dataStart)
	return errors.Join(err, f.Close())
}
