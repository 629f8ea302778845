//go:build amd64 || (linux && arm64)

package cacheline

import "os"

const supported = true

// active is read by the assembly.
var active = choose(os.Getenv)

// storeLines copies n bytes, a whole number of lines, to the line-aligned dst
// and begins to write them back. It also flushes the lines that hold head and
// tail, unless they are nil, and then fences if asked.
//
//go:noescape
func storeLines(dst, src *byte, n int, head, tail *byte, fence bool)

// flushLines flushes the lines that the n bytes at p touch, and then fences if
// asked. It returns the number of bytes in those lines, which is the only trace
// of a flush that a test can see.
//
//go:noescape
func flushLines(p *byte, n int, fence bool) (covered int)

func storeFence()
