// Package libpmem binds PMDK's libpmem through cgo. It adds no policy: the calls
// mean what they mean in C. Most programs want the safer Region of package pmem.
//
// Build with -tags libpmem, which needs a C compiler, pkg-config and libpmem's
// headers (libpmem-dev on Debian). Without the tag [Available] is false, calls
// that return an error return [errors.ErrUnsupported], questions are answered
// false, and copies, flushes and drains panic. Package fallback has the same
// calls in pure Go, and package raw is one or the other, by build tag.
//
// # Durability
//
// Copies and flushes make data durable only on persistent memory, and none of
// them falls back to msync. When [MapFile] says that a mapping is not pmem, call
// [Msync]. With PMEM_IS_PMEM_FORCE=1 every mapping is said to be pmem, and
// nothing is safe from a power cut on any other medium. Only 8 aligned bytes are
// written atomically.
//
// # Threads
//
// A drain waits only for the CPU that runs it. Hold [runtime.LockOSThread] from
// a Nodrain or Flush call to its [Drain]. The Persist calls need no lock.
//
// # Faults
//
// A full disk under a sparse mapping, a file that shrank and a media error all
// raise SIGBUS, which inside C ends the process.
package libpmem
