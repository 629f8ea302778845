//go:build !linux

package fallback

import "os"

// allocate gives blocks to a file whose length has just gone from oldSize to size.
func allocate(f *os.File, oldSize, size int64) error {
	return writeZeros(f, oldSize, size)
}
