// Compat checks every record of a store that it wrote earlier, and adds more.
//
// ci/compat builds it with the code of each format. The files format2.go and today.go are left out where their API is
// missing, and the others use only that of format 1.
package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"reflect"
	"syscall"

	"github.com/pmemkit/pmem/wal"
)

var (
	kind     = flag.String("store", "plain", "what keeps the records")
	have     = flag.Uint64("have", 0, "how many records have been appended so far")
	front    = flag.Uint64("front", 0, "the first index, if it is not where the writer truncated")
	add      = flag.Uint64("add", 0, "how many to append, in tens; with 0 the store is opened read-only")
	gap      = flag.Uint64("gap", 0, "where in each thousand indexes a batch is skipped")
	kill     = flag.Bool("kill", false, "a writer ends by SIGKILL instead of Close")
	buffered = flag.Bool("buffer", false, "a writer has a buffer beside the log's directory")
)

const (
	batchSize = 10
	countKey  = "count"
)

// A store is a log, used directly or through a layer.
type store interface {
	bounds() (first, next uint64, err error)
	appendBatch(first uint64) error
	checkRecord(index uint64) error
	// checkpoint truncates the front and stores the count.
	checkpoint(count uint64) error
	checkCount(count uint64) error
	Close() error
}

var stores = map[string]func(dir string, opts *wal.Options) (store, error){"plain": openPlain, "raftstore": openRaft}

// action is what the program does, unless a flag replaces it.
var action = checkAndExtend

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := action(flag.Arg(0)); err != nil {
		log.Fatalf("%s: %v", flag.Arg(0), err)
	}
}

// record starts with its index in angle brackets, which ci/compat looks for in the files.
func record(index uint64) []byte {
	if index%100 == 1 {
		return nil
	}
	return append(fmt.Appendf(nil, "<%d>", index), bytes.Repeat([]byte{byte(index)}, int(index*37%700))...)
}

func records(first uint64) (batch [][]byte) {
	for index := first; index < first+batchSize; index++ {
		batch = append(batch, record(index))
	}
	return batch
}

// firstKept is where a log of count records has been truncated.
func firstKept(count uint64) uint64 { return count/4 + 1 }

func termOf(index uint64) uint64 { return index/7 + 1 }

func skipped(index uint64) bool {
	place := (index-1)%1000 + 1
	return *gap != 0 && place >= *gap && place < *gap+batchSize
}

func checkAndExtend(dir string) error {
	opts := &wal.Options{ReadOnly: *add == 0, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
	if *buffered && !opts.ReadOnly {
		opts.BufferPath, opts.BufferSize = dir+".buffer", 64<<10
	}
	s, err := stores[*kind](dir, opts)
	if err != nil {
		return err
	}
	if *have > 0 {
		if err := check(s); err != nil {
			return err
		}
	}
	if err := extend(s); err != nil {
		return err
	}
	if *kill && !opts.ReadOnly {
		return syscall.Kill(syscall.Getpid(), syscall.SIGKILL)
	}
	return s.Close()
}

func check(s store) error {
	first, next, err := s.bounds()
	err = errors.Join(
		err,
		equal("first index", first, cmp.Or(*front, firstKept(*have))),
		equal("next index", next, *have+1),
		s.checkCount(*have),
	)
	for index := first; index < next && err == nil; index++ {
		err = s.checkRecord(index)
	}
	return err
}

func extend(s store) error {
	count := *have + *add
	for first := *have + 1; first <= count; first += batchSize {
		// The last batch follows the checkpoint, so that only recovery can find it.
		if first+batchSize > count {
			if err := s.checkpoint(count); err != nil {
				return err
			}
		}
		if err := s.appendBatch(first); err != nil {
			return err
		}
	}
	return nil
}

func equal[T any](what string, got, want T) error {
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("%s: got %#v, want %#v", what, got, want)
	}
	return nil
}

func failsWith(index uint64, got, want error) error {
	if !errors.Is(got, want) {
		return fmt.Errorf("index %d: got the error %v, want %v", index, got, want) //nolint:errorlint // either may be nil
	}
	return nil
}
