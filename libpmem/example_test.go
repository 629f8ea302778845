//go:build libpmem

package libpmem_test

import (
	"fmt"
	"log"
	"os"
	"runtime"

	"github.com/pmemkit/pmem/libpmem"
)

func Example() {
	data, isPmem, err := libpmem.MapFile(os.TempDir(), 4096, libpmem.FileCreate|libpmem.FileTmpfile, 0o600)
	if err != nil {
		log.Fatal(err)
	}

	const greeting = "hello, persistent memory"
	if isPmem {
		libpmem.MemcpyPersist(data, []byte(greeting))
	} else {
		copy(data, greeting)
		if err := libpmem.Msync(data[:len(greeting)]); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s\n", data[:len(greeting)])

	if err := libpmem.Unmap(data); err != nil {
		log.Fatal(err)
	}
	// Output: hello, persistent memory
}

// Several copies share one drain, on one OS thread.
func ExampleDrain() {
	data, isPmem, err := libpmem.MapFile(os.TempDir(), 4096, libpmem.FileCreate|libpmem.FileTmpfile, 0o600)
	if err != nil {
		log.Fatal(err)
	}

	runtime.LockOSThread()
	libpmem.MemcpyNodrain(data, []byte("key"))
	libpmem.MemcpyNodrain(data[1024:], []byte("value"))
	libpmem.Drain()
	runtime.UnlockOSThread()
	if !isPmem {
		if err := libpmem.Msync(data); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s=%s\n", data[:3], data[1024:1029])

	if err := libpmem.Unmap(data); err != nil {
		log.Fatal(err)
	}
	// Output: key=value
}
