// Package pmem maps a file into memory and writes to it durably: with cache flushes on
// persistent memory, and with msync on any other storage.
//
// [Map] returns a [Region], whose methods check bounds and return an error where a
// bare mapping would raise SIGBUS. The default build is pure Go; the libpmem build
// tag has PMDK do the work instead. The files are the same under both.
//
// [Inspect] says what a path is stored on, and how healthy that is.
//
// PMEM_IS_PMEM_FORCE=1 in the environment has every file treated as persistent
// memory, which is for tests: see [MediumForced]. With 0, none is.
//
// For a write-ahead log see package wal, and for one preallocated file with a choice
// of sync method, package walfile. For libpmem's own calls, see package raw.
package pmem

import "github.com/pmemkit/pmem/internal/sys/mapping"

// Backend names the code that maps, copies and flushes: "go", or "libpmem" under
// that build tag.
const Backend = mapping.Backend
