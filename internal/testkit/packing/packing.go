// Package packing varies how a test's log is stored from one Open to the next.
package packing

import (
	"bytes"

	"github.com/pmemkit/pmem/wal"
)

// Ways is how many choices Vary has.
const Ways = 9

// Key returns one of the keys that Vary uses, for n from 0 to 2.
func Key(n int) []byte { return bytes.Repeat([]byte{byte(n + 1)}, wal.KeySize) }

// Vary sets the compression, and changes the key if there is one. The other keys become old ones.
func Vary(opts *wal.Options, choice int) {
	opts.Compression = []wal.Compression{0, wal.S2, wal.Zstd}[choice%3]
	if opts.Key != nil {
		n := choice / 3
		opts.Key, opts.OldKeys = Key(n%3), [][]byte{Key((n + 1) % 3), Key((n + 2) % 3)}
	}
}
