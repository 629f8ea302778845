// Package raw has libpmem's calls under either build: it is package libpmem with
// -tags libpmem, and the pure-Go package fallback without. One program then serves
// both. Most programs want the safer Region of package pmem.
//
// The two packages describe each call in full. Under both, a call that fails returns
// an [*Error], and a copy panics if dst is shorter than src.
//
// # Durability
//
// Copies and flushes make data durable only on persistent memory. When [MapFile] says
// that a mapping is not pmem, call [Msync]. With PMEM_IS_PMEM_FORCE=1 every mapping is
// said to be pmem, and nothing is safe from a power cut on any other medium.
//
// # Threads
//
// A drain waits only for the CPU that runs it. Hold [runtime.LockOSThread] from a
// Nodrain or Flush call to its [Drain]. The Persist calls need no lock.
//
// # Faults
//
// A full disk under a sparse mapping, a file that shrank and a media error all raise
// SIGBUS, which ends the process.
package raw
