//go:build linux

package volume

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/pmemkit/pmem/bench/internal/driver"
)

var linesPath = flag.String("lines", "", "`file` of lines for the volume suite's records (default: random bytes)")

// wholeLines is the size that asks for a record for each line.
const wholeLines = 0

func cutRecords(size int) ([][]byte, error) {
	if *linesPath == "" {
		noise := make([]byte, 16<<20)
		_, _ = rand.Read(noise) // It never fails.
		return slices.Collect(slices.Chunk(noise, size)), nil
	}
	text, err := os.ReadFile(*linesPath)
	if err != nil {
		return nil, err
	}
	if len(text) < max(size, 1) {
		return nil, fmt.Errorf("%s has %d bytes, too few for one record", *linesPath, len(text))
	}
	if size == wholeLines {
		return slices.Collect(bytes.Lines(text)), nil
	}
	return slices.Collect(slices.Chunk(text[:len(text)/size*size], size)), nil
}

// feed appends its records in turn. The driver's own never change, and would compress to nothing.
type feed struct {
	driver.Store
	records        [][]byte
	appends, bytes atomic.Int64
}

func (f *feed) Append(_ []byte, count int) error {
	for range count {
		record := f.records[(f.appends.Add(1)-1)%int64(len(f.records))]
		f.bytes.Add(int64(len(record)))
		if err := f.Store.Append(record, 1); err != nil {
			return err
		}
	}
	return nil
}

// Trim is called only for a trimmed side.
func (f *feed) Trim() error { return f.Store.(driver.Trimmer).Trim() }
