package fallback

import (
	"fmt"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/simulated"
)

// Flush begins to write back the cache lines that b touches.
func Flush(b []byte) {
	cacheline.Flush(b)
	simulated.Flushed(b, simulated.Nodrain)
}

// Drain waits for the flushes and Nodrain calls of this OS thread.
func Drain() {
	cacheline.Fence()
	simulated.Drained()
}

// Persist is [Flush] and [Drain].
func Persist(b []byte) {
	cacheline.Persist(b)
	simulated.Flushed(b, 0)
}

// Msync makes b, any part of a mapping from [MapFile], durable on any medium.
func Msync(b []byte) error {
	if err := msync(b); err != nil {
		return record(fmt.Errorf("fallback: %w", err))
	}
	return nil
}

func msync(b []byte) error {
	if r, ok := simulated.Find(b); ok {
		return r.Msync()
	}
	return dax.Msync(b)
}

// DeepFlush is [Flush], which here is never skipped, whatever [HasAutoFlush] says.
func DeepFlush(b []byte) { Flush(b) }

// DeepDrain waits until the flushed b has also left the memory controller's queues. It is
// slow, and meant for small, vital data. On a file it is [Msync]. On device DAX it writes
// to the region's deep_flush in sysfs, and unlike libpmem it fails if it may not.
func DeepDrain(b []byte) error {
	if r, ok := simulated.Find(b); ok {
		return newError("pmem_deep_drain", r.DeepDrain())
	}
	cacheline.Fence()
	return newError("pmem_deep_drain", dax.DeepSync(b))
}

// DeepPersist is [DeepFlush] and [DeepDrain].
func DeepPersist(b []byte) error {
	if r, ok := simulated.Find(b); ok {
		return newError("pmem_deep_persist", r.DeepPersist())
	}
	cacheline.Persist(b)
	return newError("pmem_deep_persist", dax.DeepSync(b))
}

// HasAutoFlush reports whether the platform flushes CPU caches on power loss (eADR): Linux
// lists a region of persistent memory, and says so of every one.
func HasAutoFlush() (bool, error) {
	has, err := dax.HasAutoFlush()
	return has, newError("pmem_has_auto_flush", err)
}

// HasHWDrain reports whether the CPU has an instruction that drains the memory controller.
// No supported CPU has.
func HasHWDrain() bool { return false }
