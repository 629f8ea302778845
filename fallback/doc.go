// Package fallback has libpmem's calls in pure Go, with the signatures and meaning of
// package libpmem. Package raw is one or the other, by build tag. Most programs want
// the safer Region of package pmem.
//
// # Durability
//
// Copies and flushes make data durable only on persistent memory, and none of
// them falls back to msync. When [MapFile] says that a mapping is not pmem, call
// [Msync]. With PMEM_IS_PMEM_FORCE=1 every mapping is said to be pmem, and
// nothing is safe from a power cut on any other medium; with 0, none is said to
// be. Only 8 aligned bytes are written atomically.
//
// Real pmem is a file that takes MAP_SYNC, or device DAX, on Linux on amd64 or
// arm64. Everywhere else a mapping needs Msync.
//
// # Instructions
//
// On amd64, whole cache lines are copied with non-temporal stores (AVX-512, AVX2
// or SSE2) and flushed with CLWB, CLFLUSHOPT or CLFLUSH, whichever the CPU has
// first. PMEM_AVX512F=0, PMEM_AVX=0, PMEM_NO_CLWB=1 and PMEM_NO_CLFLUSHOPT=1
// each rule one out. On arm64 the flush is DC CVAP, or else DC CVAC.
//
// # Threads
//
// A drain waits only for the CPU that runs it. Hold [runtime.LockOSThread] from
// a Nodrain or Flush call to its [Drain]. The Persist calls need no lock.
//
// # Faults
//
// A full disk under a sparse mapping, a file that shrank and a media error all
// raise SIGBUS, which [runtime/debug.SetPanicOnFault] makes recoverable.
package fallback
