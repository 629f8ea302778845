package mapping

import (
	"os"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// noFlush is read at the start of the process, as libpmem reads it.
var noFlush = Backend == "libpmem" && os.Getenv("PMEM_NO_FLUSH") == "1"

// skipsFlushes reports whether stores stay in CPU caches that a power loss would take.
func skipsFlushes() bool {
	if !noFlush {
		return false
	}
	eADR, _ := dax.HasAutoFlush() // in doubt there is none
	return !eADR
}

// survivesPowerLoss reports whether a flush and a fence are durable in f, which is mapped as pmem.
func survivesPowerLoss(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && !dax.Volatile(info) && !skipsFlushes()
}

// WhyForced returns a clause that says why this process finds a medium to be Forced.
func WhyForced() string {
	if skipsFlushes() {
		return "PMEM_NO_FLUSH=1 stops libpmem's cache flushes on a machine without eADR"
	}
	if forced, _ := dax.Forced(); forced {
		return "PMEM_IS_PMEM_FORCE=1 treats ordinary storage as pmem"
	}
	return "the DAX device is volatile memory"
}
