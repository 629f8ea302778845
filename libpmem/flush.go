package libpmem

// Flush begins to write back the cache lines that b touches. It is pmem_flush.
func Flush(b []byte) { flush(b) }

// Drain waits for the flushes and Nodrain calls of this OS thread. It is
// pmem_drain.
func Drain() { drain() }

// Persist is [Flush] and [Drain]. It is pmem_persist.
func Persist(b []byte) { persist(b) }

// Msync makes b, any part of a mapped file, durable whether or not it is pmem.
// Device DAX refuses it with EINVAL. It is pmem_msync.
func Msync(b []byte) error { return msync(b) }

// DeepFlush is [Flush], even where libpmem would skip it because the platform
// flushes caches on power loss. It is pmem_deep_flush.
func DeepFlush(b []byte) { deepFlush(b) }

// DeepDrain waits until the flushed b has also left the memory controller's
// queues. It is slow, and meant for small, vital data. It is pmem_deep_drain.
func DeepDrain(b []byte) error { return deepDrain(b) }

// DeepPersist is [DeepFlush] and [DeepDrain]. It is pmem_deep_persist.
func DeepPersist(b []byte) error { return deepPersist(b) }

// HasAutoFlush reports whether the platform flushes CPU caches on power loss
// (eADR). It is pmem_has_auto_flush.
func HasAutoFlush() (bool, error) { return hasAutoFlush() }

// HasHWDrain reports whether the CPU has an instruction that drains the memory
// controller. It is pmem_has_hw_drain.
func HasHWDrain() bool { return hasHWDrain() }
