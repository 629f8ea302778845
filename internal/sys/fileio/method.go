package fileio

import "strconv"

// Method is a way to make writes durable. Its values are those of walfile.Method.
type Method int

// The methods, which package walfile describes.
const (
	Auto Method = iota
	Fsync
	Fdatasync
	OpenSync
	OpenDatasync
	FsyncDirect
	OpenDirect
	Msync
	PmemDrain
)

var methodNames = [...]string{
	Auto:         "auto",
	Fsync:        "fsync",
	Fdatasync:    "fdatasync",
	OpenSync:     "open_sync",
	OpenDatasync: "open_datasync",
	FsyncDirect:  "fsync_direct",
	OpenDirect:   "open_direct",
	Msync:        "msync",
	PmemDrain:    "pmem_drain",
}

// Valid reports whether m is Auto or one of the eight methods.
func (m Method) Valid() bool { return m >= Auto && m <= PmemDrain }

// String returns the method's name.
func (m Method) String() string {
	if !m.Valid() {
		return "Method(" + strconv.Itoa(int(m)) + ")"
	}
	return methodNames[m]
}

// Mapped reports whether m writes through a mapping.
func (m Method) Mapped() bool { return m == Msync || m == PmemDrain }

// Direct reports whether m uses direct I/O.
func (m Method) Direct() bool { return m == FsyncDirect || m == OpenDirect }

// needsSync reports whether a write is left for Sync to make durable.
func (m Method) needsSync() bool {
	return m == Fsync || m == Fdatasync || m == FsyncDirect || m == Msync
}
