package pmem_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A message is written first and its length second, so after a crash the length
// never covers bytes that aren't there.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "message")

	region, err := pmem.Map(path, &pmem.Options{Size: 4096})
	check(err)
	n, err := region.WriteAt([]byte("hello, durable world"), 8)
	check(err)
	check(region.StoreUint64(0, uint64(n)))
	check(region.Close())

	region, err = pmem.Map(path, &pmem.Options{ReadOnly: true})
	check(err)
	defer region.Close()
	var length [8]byte
	_, err = region.ReadAt(length[:], 0)
	check(err)
	message := make([]byte, binary.NativeEndian.Uint64(length[:]))
	_, err = region.ReadAt(message, 8)
	check(err)
	fmt.Printf("%s\n", message)
	// Output: hello, durable world
}

func ExampleRegion_Batch() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	region, err := pmem.Map(filepath.Join(dir, "slots"), &pmem.Options{Size: 4096})
	check(err)
	defer region.Close()

	check(region.Batch(func(w io.WriterAt) error {
		_, err1 := w.WriteAt([]byte("first"), 0)
		_, err2 := w.WriteAt([]byte("last"), 4000)
		return errors.Join(err1, err2)
	}))
	fmt.Printf("%s %s\n", region.Bytes()[:5], region.Bytes()[4000:4004])
	// Output: first last
}
