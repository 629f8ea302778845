//go:build libpmem && !cgo

package libpmem

// This fails to compile on purpose, so that the compiler prints the reason.
const _ int = "-tags libpmem needs cgo: set CGO_ENABLED=1 or drop the tag"
