// Package cgather copies several slices to pmem in one call into libpmem, for the bindings and for
// package mapping. It is empty without -tags libpmem.
//
// A cgo call runs a locked instruction, which waits for earlier stores as a drain does. So the loop is in C.
package cgather
