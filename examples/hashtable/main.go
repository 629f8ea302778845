// Hashtable keeps a hash table in a file, on persistent memory or a disk. A change is
// durable when the command ends, and a crash leaves all of it or none.
//
// Usage:
//
//	go run ./examples/hashtable [-capacity KEYS] FILE put KEY VALUE
//	go run ./examples/hashtable FILE get KEY
//	go run ./examples/hashtable FILE delete KEY
//	go run ./examples/hashtable FILE list
//
// The first put creates the file, with 264 bytes for each key of its capacity, and it never
// grows. A key and its value have at most 242 bytes together. Commands take turns by
// locking FILE.lock.
//
// Start reading at table.go. powerloss_test.go tests it with package pmemtest.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/rogpeppe/go-internal/lockedfile"
)

var errUsage = errors.New("usage: hashtable [-capacity KEYS] FILE (put KEY VALUE | get KEY | delete KEY | list)")

func main() {
	capacity := flag.Int("capacity", 1024, "how many `keys` a new table can hold")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, errUsage)
		flag.PrintDefaults()
	}
	flag.Parse()
	switch err := run(os.Stdout, *capacity, flag.Args()); {
	case errors.Is(err, errUsage):
		flag.Usage()
		os.Exit(2)
	case err != nil:
		fmt.Fprintln(os.Stderr, "hashtable:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, capacity int, args []string) (err error) {
	argCounts := map[string]int{"put": 4, "get": 3, "delete": 3, "list": 2}
	if len(args) < 2 || len(args) != argCounts[args[1]] {
		return errUsage
	}
	path, command := args[0], args[1]
	if command != "put" {
		capacity = 0
		if _, err := os.Stat(path); err != nil {
			return err // before a lock file is made for it
		}
	}
	// A Region takes no lock, and two processes would give out the same free cell.
	unlock, err := lockedfile.MutexAt(path + ".lock").Lock()
	if err != nil {
		return err
	}
	defer unlock()
	table, err := Open(path, capacity)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, table.Close()) }()

	switch command {
	case "put":
		return table.Put(args[2], args[3])
	case "delete":
		return table.Delete(args[2])
	case "get":
		value, err := table.Get(args[2])
		if err != nil {
			return fmt.Errorf("get %q: %w", args[2], err)
		}
		_, err = fmt.Fprintf(out, "%q\n", value)
		return err
	}
	return list(out, table)
}

func list(out io.Writer, table *Table) error {
	all, err := table.All()
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if _, err := fmt.Fprintf(out, "%q %q\n", key, all[key]); err != nil {
			return err
		}
	}
	return nil
}
