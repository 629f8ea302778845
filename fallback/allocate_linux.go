package fallback

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives blocks to a file whose length has just gone from oldSize to size.
func allocate(f *os.File, oldSize, size int64) error {
	fd := int(f.Fd())
	// A hopeless fallocate would fill the disk before it failed.
	var st unix.Statfs_t
	if unix.Fstatfs(fd, &st) == nil && st.Blocks > 0 && st.Bsize > 0 && size > oldSize {
		if needed := uint64(size-oldSize) / uint64(st.Bsize); needed > st.Bfree {
			return fmt.Errorf("allocate %d bytes: %w", size, unix.ENOSPC)
		}
	}
	for {
		err := unix.Fallocate(fd, 0, 0, size)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return writeZeros(f, oldSize, size)
		}
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}
