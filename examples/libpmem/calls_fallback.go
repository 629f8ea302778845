//go:build !libpmem

package main

import "github.com/pmemkit/pmem/fallback"

const (
	backend    = "fallback"
	createExcl = fallback.FileCreate | fallback.FileExcl
)

var (
	mapFile       = fallback.MapFile
	unmap         = fallback.Unmap
	memcpyNodrain = fallback.MemcpyNodrain
	drain         = fallback.Drain
	msync         = fallback.Msync
)
