package vfs

// MaxOpenFiles returns how many handles the process may have.
func MaxOpenFiles() int { return 1 << 24 }
