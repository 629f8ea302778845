package wal_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/pmemkit/pmem/wal"
)

func Example() {
	dir, err := os.MkdirTemp("", "orders-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	orders, err := wal.Open(dir, nil)
	if err != nil {
		log.Fatal(err)
	}
	// Both records are durable when Append returns. A crash keeps both or neither.
	if _, err := orders.Append([]byte("debit 25"), []byte("credit 25")); err != nil {
		log.Fatal(err)
	}
	if err := orders.Close(); err != nil {
		log.Fatal(err)
	}

	// At the next start, after a crash or not, open the log and replay it.
	orders, err = wal.Open(dir, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer orders.Close()
	first, _ := orders.Bounds()
	for record, err := range orders.Records(first) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d: %s\n", record.Index, record.Data)
	}
	// Output:
	// 1: debit 25
	// 2: credit 25
}

// A log has one writer, and any number of readers in the same process or others.
func ExampleOpen_readOnly() {
	dir, err := os.MkdirTemp("", "orders-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	writer, err := wal.Open(dir, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer writer.Close()
	index, err := writer.Append([]byte("ship order 7"))
	if err != nil {
		log.Fatal(err)
	}

	_, err = wal.Open(dir, nil)
	fmt.Println("locked:", errors.Is(err, wal.ErrLocked))

	reader, err := wal.Open(dir, &wal.Options{ReadOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()
	data, err := reader.Read(index)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", data)
	// Output:
	// locked: true
	// ship order 7
}
