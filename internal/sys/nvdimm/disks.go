package nvdimm

import (
	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// DiskSpan is a part of a block device.
type DiskSpan struct {
	Disk string // such as pmem0
	vfs.Span
}

// BadBlocksOfDisks returns the bad parts of every pmem disk under f's file system, whichever files have them.
func BadBlocksOfDisks(f *vfs.File) (bad []DiskSpan, err error) {
	err = f.Control("list bad blocks under", func(h vfs.Handle) error {
		if simulated, ok := h.(interface{ BadBlocksOfDisks() []DiskSpan }); ok {
			bad = simulated.BadBlocksOfDisks()
			return nil
		}
		native := vfs.Native(h)
		if native == nil {
			return nil
		}
		info, err := native.Stat()
		if err == nil {
			bad, err = badInDisks(dax.NodeOf(info))
		}
		return err
	})
	return bad, err
}

func badInDisks(device dax.Node) (bad []DiskSpan, err error) {
	for _, leaf := range device.Leaves() {
		if leaf.Region() == "" {
			continue
		}
		spans, err := readBadBlocks(leaf)
		if err != nil {
			return nil, err
		}
		for _, span := range spans {
			bad = append(bad, DiskSpan{leaf.Name(), span})
		}
	}
	return bad, nil
}
