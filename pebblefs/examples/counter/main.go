// Counter counts its own runs in a Pebble database, whose WAL may be on pmem.
//
//	go run ./examples/counter DATA_DIR WAL_DIR
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/cockroachdb/pebble/v2"

	"github.com/pmemkit/pmem/pebblefs"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: counter DATA_DIR WAL_DIR")
	}
	db, err := pebblefs.Open(os.Args[1], &pebble.Options{WALDir: os.Args[2]}, nil) // was pebble.Open
	if err != nil {
		log.Fatal(err)
	}
	runs, err := increment(db, []byte("runs"))
	if err := errors.Join(err, db.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("run", runs)
}

func increment(db *pebble.DB, key []byte) (n int, err error) {
	value, closer, err := db.Get(key)
	if err == nil {
		n, err = strconv.Atoi(string(value))
		err = errors.Join(err, closer.Close())
	}
	if err != nil && !errors.Is(err, pebble.ErrNotFound) {
		return 0, err
	}
	return n + 1, db.Set(key, []byte(strconv.Itoa(n+1)), pebble.Sync)
}
