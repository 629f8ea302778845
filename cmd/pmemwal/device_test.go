package main

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// wornFS is the real file system on a DIMM, with a bad page in every file.
type wornFS struct{ vfs.FS }

type wornHandle struct{ vfs.Handle }

func (w wornFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h, err := w.FS.OpenFile(path, flag, mode)
	if err != nil {
		return nil, err
	}
	return wornHandle{h}, nil
}

func (wornHandle) BadBlocks() []vfs.Span { return []vfs.Span{{Start: 8192, End: 12288}} }

func (wornHandle) BadBlocksOfDisks() []nvdimm.DiskSpan {
	return []nvdimm.DiskSpan{{Disk: "pmem0", Span: vfs.Span{Start: 1024, End: 1536}}}
}

func (wornHandle) Health() nvdimm.Health {
	return nvdimm.Health{ID: "8089-a2", UnsafeShutdowns: 3, NUMANode: -1}
}

func TestInfoAndProbeShowTheDevice(t *testing.T) {
	dir := testenv.MemDir(t)
	succeed(t, "line\n", "append", dir)
	assert.NotContains(t, succeed(t, "", "info", dir), "DIMMs")
	assert.Contains(t, succeed(t, "", "info", dir, "--json"), `"dimms":null,"bad_blocks":[]`)

	defer vfs.Mount(dir, wornFS{vfs.OS})()
	segments, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	const text = "id 8089-a2; unsafe shutdowns 3; NUMA node unknown\n"
	assert.Contains(t, succeed(t, "", "info", dir), "DIMMs:   "+text+"bad:     4096 bytes at offset 8192 of "+segments[0])
	output := succeed(t, "", "info", dir, "--json")
	assert.Contains(t, output, `"dimms":{"id":"8089-a2","unsafe_shutdowns":3,"numa_node":null}`)
	assert.Contains(t, output, `.wal","offset":8192,"length":4096}]`)
	assert.Contains(t, succeed(t, "", "probe", dir, "--duration=10ms"), "DIMMs:       "+text+"bad:         512 bytes at offset 1024 of /dev/pmem0\n")
	assert.Contains(t, succeed(t, "", "probe", dir, "--duration=10ms", "--json"),
		`"unsafe_shutdowns":3,"numa_node":null},"bad_blocks":[{"path":"/dev/pmem0","offset":1024,"length":512}]`)
}
