// Kvstore is a key-value store built on a write-ahead log. The data lives in
// memory. Writers share commits, their changes are applied in log order, and a
// write returns once it is durable and visible. Snapshots keep the log short, and
// recovery is the latest snapshot plus the records after it.
//
// Usage:
//
//	go run ./examples/kvstore DIR set KEY VALUE
//	go run ./examples/kvstore DIR get KEY
//	go run ./examples/kvstore DIR delete KEY
//	go run ./examples/kvstore DIR list
//	go run ./examples/kvstore DIR load WRITERS WRITES
//
// Set and load create the store if DIR has none. Get and list print Go-quoted
// strings. Load has up to 10,000 concurrent writers make WRITES writes in all, to
// the keys load/0 to load/999. Kill it at any moment and list what is there.
//
// One process uses a store at a time, and a key with its value must fit in a
// record of 64 MiB. To build on this, start at store.go.
package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pmemkit/pmem/wal"
)

const (
	snapshotAfter = 1 << 20
	// Truncation frees whole segments, so a short log wants small ones.
	segmentSize = 4 << 20

	maxWriters = 10_000
	loadKeys   = 1000
)

var errUsage = errors.New("usage: kvstore DIR (set KEY VALUE | get KEY | delete KEY | list | load WRITERS WRITES)")

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "kvstore:", err)
		if errors.Is(err, errUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	if len(args) < 2 || args[0] == "" {
		return errUsage
	}
	dir, command, args := args[0], args[1], args[2:]
	opts := wal.Options{SegmentSize: segmentSize, MustExist: command != "set" && command != "load"}

	var action func(*Store) error
	switch {
	case command == "set" && len(args) == 2:
		action = func(s *Store) error { return s.Set(args[0], args[1]) }
	case command == "get" && len(args) == 1:
		action = func(s *Store) error { return get(s, args[0], out) }
	case command == "delete" && len(args) == 1:
		action = func(s *Store) error { return s.Delete(args[0]) }
	case command == "list" && len(args) == 0:
		action = func(s *Store) error { return list(s, out) }
	case command == "load" && len(args) == 2:
		writers, writersErr := strconv.Atoi(args[0])
		writes, writesErr := strconv.ParseInt(args[1], 10, 64)
		if writersErr != nil || writesErr != nil || writers < 1 || writers > maxWriters || writes < 1 {
			return fmt.Errorf("load takes 1 to %d writers and at least 1 write, not %q\n%w", maxWriters, args, errUsage)
		}
		action = func(s *Store) error { return load(s, writers, writes, out) }
	default:
		return errUsage
	}

	store, err := Open(dir, snapshotAfter, opts)
	if err != nil {
		return err
	}
	return errors.Join(action(store), store.Close())
}

func get(s *Store, key string, out io.Writer) error {
	value, ok := s.Get(key)
	if !ok {
		return fmt.Errorf("no key %q", key)
	}
	_, err := fmt.Fprintf(out, "%q\n", value)
	return err
}

func list(s *Store, out io.Writer) error {
	data := s.All()
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if _, err := fmt.Fprintf(out, "%q %q\n", key, data[key]); err != nil {
			return err
		}
	}
	return nil
}

func load(s *Store, writers int, writes int64, out io.Writer) error {
	start := time.Now()
	failed := make(chan error, writers)
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			for n := int64(writer); n < writes; n += int64(writers) {
				key, value := fmt.Sprint("load/", n%loadKeys), fmt.Sprintf("write %d by writer %d", n, writer)
				if err := s.Set(key, value); err != nil {
					failed <- err
					return
				}
			}
		})
	}
	group.Wait()
	if len(failed) > 0 {
		return <-failed
	}
	elapsed, stats := time.Since(start), s.log.Stats()
	_, err := fmt.Fprintf(out, "%d writes in %d commits and %v, %.0f a second (method: %v, power-safe: %t)\n",
		stats.Records, stats.Commits, elapsed.Round(time.Millisecond), float64(writes)/elapsed.Seconds(),
		stats.Method, stats.PowerSafe)
	return err
}
