package walfile

import (
	"fmt"
	"io/fs"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/fileio"
)

// Method is a way to make writes durable. The file's bytes are the same under
// all of them. A *Method is a flag.Value, a pflag.Value and a text (un)marshaler.
type Method int

const (
	// Auto is PmemDrain on pmem, else OpenDirect where the file system takes it,
	// else Fdatasync. A read-only file is never given OpenDirect, so that its
	// reads are cached.
	Auto = Method(fileio.Auto)
	// Fsync writes to the page cache, and Sync calls fsync.
	Fsync = Method(fileio.Fsync)
	// Fdatasync writes to the page cache, and Sync calls fdatasync.
	Fdatasync = Method(fileio.Fdatasync)
	// OpenSync opens the file with O_SYNC: each write is durable on return.
	OpenSync = Method(fileio.OpenSync)
	// OpenDatasync opens the file with O_DSYNC: each write is durable on return.
	OpenDatasync = Method(fileio.OpenDatasync)
	// FsyncDirect opens the file with O_DIRECT, and Sync calls fsync.
	FsyncDirect = Method(fileio.FsyncDirect)
	// OpenDirect opens the file with O_DIRECT and O_DSYNC: each write is durable on return.
	OpenDirect = Method(fileio.OpenDirect)
	// Msync writes to a mapping, and Sync calls msync on the range written.
	Msync = Method(fileio.Msync)
	// PmemDrain writes to mapped persistent memory and drains the CPU's stores:
	// each write is durable on return, with no system call.
	PmemDrain = Method(fileio.PmemDrain)
)

// Methods returns the eight methods, without Auto.
func Methods() []Method {
	return []Method{Fsync, Fdatasync, OpenSync, OpenDatasync, FsyncDirect, OpenDirect, Msync, PmemDrain}
}

// String returns the method's name, such as "open_direct".
func (m Method) String() string { return fileio.Method(m).String() }

// Set parses a method's name. It takes any letter case, '-' for '_', and surrounding space.
func (m *Method) Set(name string) error {
	wanted := strings.ReplaceAll(strings.TrimSpace(name), "-", "_")
	var names []string
	for known := Auto; known <= PmemDrain; known++ {
		if strings.EqualFold(wanted, known.String()) {
			*m = known
			return nil
		}
		names = append(names, known.String())
	}
	return fmt.Errorf("unknown sync method %.64q; choose one of %s", name, strings.Join(names, ", "))
}

// Type names the flag's argument in pflag's usage text.
func (Method) Type() string { return "method" }

// MarshalText returns the method's name.
func (m Method) MarshalText() ([]byte, error) {
	if !fileio.Method(m).Valid() {
		return nil, fmt.Errorf("unknown sync method %d: %w", int(m), fs.ErrInvalid)
	}
	return []byte(m.String()), nil
}

// UnmarshalText parses a method's name as Set does.
func (m *Method) UnmarshalText(text []byte) error { return m.Set(string(text)) }
