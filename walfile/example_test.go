package walfile_test

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/walfile"
)

// Write a header and a body durably, by the fastest method that the storage offers.
func Example() {
	dir, err := os.MkdirTemp("", "walfile")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	f, err := walfile.Create(filepath.Join(dir, "000001.log"), 1<<20, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()

	n, err := f.WriteGather([][]byte{[]byte("put "), []byte("answer=42")}, 0)
	if err != nil {
		log.Fatal(err)
	}
	if err := f.Sync(); err != nil {
		log.Fatal(err)
	}

	record := make([]byte, n)
	if _, err := f.ReadAt(record, 0); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s, in a file of %d bytes\n", record, f.Size())
	// Output: put answer=42, in a file of 1048576 bytes
}

// Prepare a file ahead of time, and give it its real name when it is needed.
func ExampleRename() {
	dir, err := os.MkdirTemp("", "walfile")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	spare, next := filepath.Join(dir, "spare"), filepath.Join(dir, "000002.log")
	f, err := walfile.Create(spare, 64<<10, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := f.Close(); err != nil {
		log.Fatal(err)
	}

	if err := walfile.Rename(spare, next); err != nil {
		log.Fatal(err)
	}
	f, err = walfile.Open(next, &walfile.Options{Method: walfile.Fdatasync})
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	fmt.Println(f.Size(), f.Method())
	// Output: 65536 fdatasync
}

// Let the operator choose the method.
func ExampleMethod() {
	var opts walfile.Options
	flags := flag.NewFlagSet("engine", flag.ExitOnError)
	flags.Var(&opts.Method, "sync", "how to make writes durable")
	if err := flags.Parse([]string{"-sync", "Open-Datasync"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(opts.Method)
	// Output: open_datasync
}
