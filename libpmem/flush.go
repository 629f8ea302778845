package libpmem

import "github.com/pmemkit/pmem/internal/sys/simulated"

// Flush begins to write back the cache lines that b touches. It is pmem_flush.
func Flush(b []byte) {
	flush(b)
	simulated.Flushed(b, simulated.Nodrain)
}

// Drain waits for the flushes and Nodrain calls of this OS thread. It is
// pmem_drain.
func Drain() {
	drain()
	simulated.Drained()
}

// Persist is [Flush] and [Drain]. It is pmem_persist.
func Persist(b []byte) {
	persist(b)
	simulated.Flushed(b, 0)
}

// Msync makes b, any part of a mapped file, durable whether or not it is pmem.
// Device DAX refuses it with EINVAL. It is pmem_msync.
func Msync(b []byte) error {
	if r, ok := simulated.Find(b); Available && ok {
		return simulatedError("pmem_msync", "", r.Msync())
	}
	return msync(b)
}

// DeepFlush is [Flush], even where libpmem would skip it because the platform
// flushes caches on power loss. It is pmem_deep_flush.
func DeepFlush(b []byte) {
	deepFlush(b)
	simulated.Flushed(b, simulated.Nodrain)
}

// DeepDrain waits until the flushed b has also left the memory controller's
// queues. It is slow, and meant for small, vital data. It is pmem_deep_drain.
func DeepDrain(b []byte) error {
	if r, ok := simulated.Find(b); Available && ok {
		return simulatedError("pmem_deep_drain", "", r.DeepDrain())
	}
	return deepDrain(b)
}

// DeepPersist is [DeepFlush] and [DeepDrain]. It is pmem_deep_persist.
func DeepPersist(b []byte) error {
	if r, ok := simulated.Find(b); Available && ok {
		return simulatedError("pmem_deep_persist", "", r.DeepPersist())
	}
	return deepPersist(b)
}

// HasAutoFlush reports whether the platform flushes CPU caches on power loss
// (eADR). It is pmem_has_auto_flush.
func HasAutoFlush() (bool, error) { return hasAutoFlush() }

// HasHWDrain reports whether the CPU has an instruction that drains the memory
// controller. It is pmem_has_hw_drain.
func HasHWDrain() bool { return hasHWDrain() }
