package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
)

// dimms is what a pmem.Device says of the hardware. An unknown fact is nil.
type dimms struct {
	ID              *string `json:"id"`
	UnsafeShutdowns *int64  `json:"unsafe_shutdowns"`
	NUMANode        *int    `json:"numa_node"`
}

// describeDIMMs returns nil if nothing is known.
func describeDIMMs(device pmem.Device) *dimms {
	var d dimms
	if device.ID != "" {
		d.ID = &device.ID
	}
	if device.UnsafeShutdowns >= 0 {
		d.UnsafeShutdowns = &device.UnsafeShutdowns
	}
	if device.NUMANode >= 0 {
		d.NUMANode = &device.NUMANode
	}
	if d == (dimms{}) {
		return nil
	}
	return &d
}

func (d *dimms) String() string {
	return fmt.Sprintf("id %s; unsafe shutdowns %s; NUMA node %s", orUnknown(d.ID), orUnknown(d.UnsafeShutdowns), orUnknown(d.NUMANode))
}

func orUnknown[T string | int | int64](fact *T) string {
	if fact == nil {
		return unknownFact
	}
	return fmt.Sprint(*fact)
}

type badBlock struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset"`
	Length int64  `json:"length"`
}

func (b badBlock) String() string {
	return fmt.Sprintf("%d bytes at offset %d of %s", b.Length, b.Offset, b.Path)
}

// badBlocksOfDisks lists the bad blocks of the pmem disks under a file.
func badBlocksOfDisks(path string) ([]badBlock, error) {
	f, err := vfs.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	spans, err := nvdimm.BadBlocksOfDisks(f)
	bad := []badBlock{}
	for _, span := range spans {
		bad = append(bad, badBlock{"/dev/" + span.Disk, span.Start, span.End - span.Start})
	}
	return bad, errors.Join(err, f.Close())
}

// inspectLog returns the DIMMs under a log's buffer, or else under its segments, and the bad blocks in
// all of those files. It warns of the first file that it cannot inspect.
func inspectLog(cmd *cobra.Command, log *wal.Log) (found *dimms, bad []badBlock) {
	var paths []string
	if path := log.Stats().Buffer.Path; path != "" {
		paths = append(paths, path)
	}
	for _, segment := range log.Segments() {
		paths = append(paths, segment.Path)
	}
	bad, warned := []badBlock{}, false
	for _, path := range paths {
		device, err := pmem.Inspect(path)
		if err != nil && !warned && !errors.Is(err, fs.ErrNotExist) { // a live writer may have removed it
			warn(cmd, err.Error())
			warned = true
		}
		if found == nil {
			found = describeDIMMs(device)
		}
		for _, extent := range device.BadBlocks {
			bad = append(bad, badBlock{path, extent.Off, extent.Len})
		}
	}
	return found, bad
}
