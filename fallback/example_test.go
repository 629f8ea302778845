package fallback_test

import (
	"fmt"
	"log"
	"os"
	"runtime"

	"github.com/pmemkit/pmem/fallback"
)

func Example() {
	data, isPmem, err := fallback.MapFile(os.TempDir(), 4096, fallback.FileCreate|fallback.FileTmpfile, 0o600)
	if err != nil {
		log.Fatal(err)
	}

	const greeting = "hello, persistent memory"
	if isPmem {
		fallback.MemcpyPersist(data, []byte(greeting))
	} else {
		copy(data, greeting)
		if err := fallback.Msync(data[:len(greeting)]); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s\n", data[:len(greeting)])

	if err := fallback.Unmap(data); err != nil {
		log.Fatal(err)
	}
	// Output: hello, persistent memory
}

// Several copies share one drain, on one OS thread.
func ExampleDrain() {
	data, isPmem, err := fallback.MapFile(os.TempDir(), 4096, fallback.FileCreate|fallback.FileTmpfile, 0o600)
	if err != nil {
		log.Fatal(err)
	}

	runtime.LockOSThread()
	fallback.MemcpyNodrain(data, []byte("key"))
	fallback.MemcpyNodrain(data[1024:], []byte("value"))
	fallback.Drain()
	runtime.UnlockOSThread()
	if !isPmem {
		if err := fallback.Msync(data); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s=%s\n", data[:3], data[1024:1029])

	if err := fallback.Unmap(data); err != nil {
		log.Fatal(err)
	}
	// Output: key=value
}
