// Package pmemtest cuts the power under your own code, in go test.
//
// Killing a process cannot show that a flush or a sync is missing, because the kernel and the CPU's
// caches still hold what was written. So a [Test] runs a workload on simulated storage, which knows
// which bytes are durable. It then builds the states that a power loss could have left, and has your
// recovery code check each one.
//
// The power can fail before each write, flush, drain, sync or change to a directory, after each
// [Machine.Ack], and once the workload has returned. On pmem, each 8-byte word that was not both
// flushed and drained may then be lost. On a disk that goes for each 512-byte sector that was not
// synced. So may the names and sizes of files.
//
// The simulator sees what this module's packages do on the paths that a [Machine] hands out, under
// either build tag. That includes stores through a mapping's bytes, which it finds by comparison: it
// does not see their order between two calls, or a value that was overwritten in between. It sees
// nothing that package os, C or another process does, and for them its paths do not exist.
//
// Files are held in memory, and each state is mapped afresh, so small files test fastest.
package pmemtest
