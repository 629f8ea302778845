//go:build libpmem

package main

import "github.com/pmemkit/pmem/libpmem"

const (
	backend    = "libpmem"
	createExcl = libpmem.FileCreate | libpmem.FileExcl
)

var (
	mapFile       = libpmem.MapFile
	unmap         = libpmem.Unmap
	memcpyNodrain = libpmem.MemcpyNodrain
	drain         = libpmem.Drain
	msync         = libpmem.Msync
)
