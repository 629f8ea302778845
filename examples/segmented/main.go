// Segmented is a small log of many files, built on package walfile and tested whole with pmemtest.
// It appends its arguments, prints every record, and drops the segments before the last 100 records:
//
//	go run ./examples/segmented /tmp/segmented one two
//
// Unlike package wal, it has no lock, and takes damage in its last segment for a torn write.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
)

const kept = 100

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || os.Args[1] == "" || os.Args[1][0] == '-' {
		log.Fatal("usage: segmented DIR [RECORD...]")
	}
	if err := run(os.Stdout, os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, dir string, records []string) (err error) {
	show := func(index uint64, record []byte) { _, _ = fmt.Fprintf(out, "%d: %q\n", index, record) }
	l, err := Open(dir, show)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	for _, record := range records {
		index, err := l.Append([]byte(record))
		if err != nil {
			return err
		}
		show(index, []byte(record))
	}
	return l.DropBefore(l.next - min(kept, l.next))
}
