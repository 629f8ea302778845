//go:build guest

// Package powercut is what the two sides of a power-cut test share. In the guest, the writer
// works on logs and prints an Event for each call that returns. On the host, a Ledger holds the
// next boot to those.
package powercut

import (
	"os"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// Rig is a machine, and the logs that lose power together in it.
type Rig struct {
	// Flags are for docker/run.
	Flags string
	Logs  []Log
}

// Log is a kind of log.
type Log struct {
	Name string
	// DirVar names the variable that holds the guest's directory for it.
	DirVar string
	// Methods take turns, as the two back ends do. With an odd number of them, each meets both.
	Methods []walfile.Method
	// Adjust, if not nil, changes the options in the guest.
	Adjust func(*wal.Options)
	// Buffered says that commits must end in a buffer on pmem, and that cuts must catch records there.
	Buffered bool
	// Large gives it more writers, and batches that take reservations and are copied in parallel.
	Large bool
	// SkipSyncs takes syncing out, once the log is open and checked.
	SkipSyncs bool
}

var blockMethods = slices.DeleteFunc(walfile.Methods(), func(m walfile.Method) bool { return m == walfile.PmemDrain })

// daxMethods starts with the method that users get there.
var daxMethods = append([]walfile.Method{walfile.Auto}, walfile.Methods()...)

// Rigs must lose nothing.
var Rigs = []Rig{
	{"--pmem devdax --disk", []Log{
		{Name: "buffered", DirVar: "DISK_DIR", Methods: blockMethods, Adjust: bufferOnDevice, Buffered: true},
		{Name: "disk", DirVar: "DISK_DIR", Methods: blockMethods},
	}},
	{"--pmem fsdax", []Log{
		{Name: "fsdax", DirVar: "PMEM_DIR", Methods: daxMethods, Adjust: requirePmem},
		{Name: "parallel", DirVar: "PMEM_DIR", Methods: []walfile.Method{walfile.Auto}, Adjust: roomForLarge, Large: true},
	}},
	{"--pmem sector", []Log{
		{Name: "sector", DirVar: "PMEM_DIR", Methods: blockMethods},
	}},
}

// Unsynced must lose records, or a cut proves nothing.
var Unsynced = Rig{"--pmem none --disk", []Log{
	{Name: "unsynced", DirVar: "DISK_DIR", Methods: []walfile.Method{walfile.Fdatasync}, SkipSyncs: true},
}}

func requirePmem(opts *wal.Options) { opts.RequirePmem = true }

// roomForLarge has a segment hold about ten large batches, since reservations overlap only within one.
func roomForLarge(opts *wal.Options) { opts.RequirePmem, opts.SegmentSize = true, 1<<20 }

// bufferOnDevice gives the log the smallest ring, which wraps four times in a segment.
func bufferOnDevice(opts *wal.Options) {
	opts.BufferPath, opts.RequirePmem = os.Getenv("PMEM_DEVICE"), true
	opts.BufferSize, opts.SegmentSize = 64<<10, 256<<10
}

// Name joins the names of the rig's logs.
func (r Rig) Name() string {
	var names []string
	for _, log := range r.Logs {
		names = append(names, log.Name)
	}
	return strings.Join(names, "+")
}
