package crashtest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/walfile"
)

// fileNames are all the names that a history gives its file.
var fileNames = []string{"a", "b", "sub/c"}

// fileModel is a file under exactly these names, each of whose bytes is that of some version.
type fileModel struct {
	Names    []string
	Versions [][]byte
	Growing  bool // it may be shorter
}

// fileExpectation is the promises of packages walfile and pmem: the file is one of the models.
type fileExpectation struct {
	Volume string
	Models []fileModel
}

func (e fileExpectation) check(c crash) error {
	m := crashsim.BootLasting(c.Root, c.State, c.Seed)
	defer m.Unmount()
	found := map[string][]byte{}
	for _, name := range fileNames {
		data, err := readFile(m.Path(e.Volume, name))
		if err == nil {
			found[name] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	var errs []error
	for _, model := range e.Models {
		err := model.admits(found)
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (m fileModel) admits(found map[string][]byte) error {
	for _, name := range fileNames {
		data, exists := found[name]
		if exists != slices.Contains(m.Names, name) {
			return fmt.Errorf("%s exists: %t", name, exists)
		}
		if exists && len(data) != len(m.Versions[0]) && (!m.Growing || len(data) > len(m.Versions[0])) {
			return fmt.Errorf("%s has %d bytes, not %d", name, len(data), len(m.Versions[0]))
		}
		for i, b := range data {
			if !slices.ContainsFunc(m.Versions, func(version []byte) bool { return version[i] == b }) {
				return fmt.Errorf("byte %d of %s is wrong", i, name)
			}
		}
	}
	return nil
}

func (m fileModel) latest() []byte { return m.Versions[len(m.Versions)-1] }

func (m fileModel) written(p []byte, off int64) fileModel {
	version := slices.Clone(m.latest())
	copy(version[off:], p)
	m.Versions = append(slices.Clip(m.Versions), version)
	return m
}

func (m fileModel) synced() fileModel {
	return fileModel{Names: m.Names, Versions: [][]byte{m.latest()}}
}

func (m fileModel) named(names ...string) fileModel {
	return fileModel{Names: names, Versions: m.Versions}
}

// fileRun is a history of one file. It ends at the first injected failure.
type fileRun struct {
	*run
	label  string
	model  fileModel
	faults bool
	failed bool
}

func newFileRun(r *run, label string) *fileRun {
	size := []int{4096, 3 * 4096, 5000 + r.IntN(8000)}[r.IntN(3)]
	r.must(vfs.MkdirAll(r.machine.Path(r.volume, "sub"), 0o700))
	return &fileRun{run: r, label: label, faults: r.oneIn(3), model: fileModel{Names: []string{"a"}, Versions: [][]byte{make([]byte, size)}}}
}

func (h *fileRun) path(name string) string { return h.machine.Path(h.volume, name) }

func (h *fileRun) pickWrite() (p []byte, off int64) {
	size := len(h.model.latest())
	n := 1 + h.IntN(min(size, []int{16, 700, 6000}[h.IntN(3)]))
	return h.bytes(n), int64(h.IntN(size - n + 1))
}

// step runs an operation, during which the file is one of during, and after which it is after.
func (h *fileRun) step(operation string, call func() error, after fileModel, during ...fileModel) {
	h.note("%s with %s on %s", operation, h.label, h.volume)
	var err error
	moments := h.watch(h.faults && h.oneIn(4), func() { err = call() })
	h.failed = err != nil
	h.require(err == nil || h.injected.Load() && (errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOSPC)), "%v", err)
	h.examine(operation, h.label, moments, func(at moment) expectation {
		if at.call == "" && err == nil {
			return fileExpectation{h.volume, []fileModel{after}}
		}
		return fileExpectation{h.volume, during}
	})
	h.model = after
}

func playWalfile(r *run) {
	method := pickMethod(r.Rand, r.volume)
	h := newFileRun(r, method.String())
	var f *walfile.File
	h.step("walfile.Create", func() (err error) {
		f, err = walfile.Create(h.path("a"), int64(len(h.model.latest())), &walfile.Options{Method: method})
		return err
	}, h.model, h.model, fileModel{})
	if h.failed {
		return
	}
	defer f.Close()
	h.label = f.Method().String()
	for i := 0; i < 24 && !h.failed; i++ {
		p, off := h.pickWrite()
		written := h.model.written(p, off)
		after := written
		if slices.Contains([]walfile.Method{walfile.OpenSync, walfile.OpenDatasync, walfile.OpenDirect, walfile.PmemDrain}, f.Method()) {
			after = written.synced()
		}
		switch h.IntN(8) {
		case 7:
			if h.grow(f); h.failed {
				return // a Grow that could not allocate leaves the File working
			}
		case 0, 1:
			h.step("walfile.WriteAt", func() error { return second(f.WriteAt(p, off)) }, after, written)
		case 2, 3:
			h.step("walfile.WriteGather", func() error { return second(f.WriteGather(halves(p), off)) }, after, written)
		case 4, 5:
			h.step("walfile.Sync", f.Sync, h.model.synced(), h.model)
		default:
			if h.rename(); h.failed {
				return
			}
		}
	}
	h.require(!h.failed || f.Sync() != nil, "Sync succeeded after a failure")
}

func (h *fileRun) grow(f *walfile.File) {
	added := make([]byte, 1+h.IntN(5000))
	grown := fileModel{Names: h.model.Names}
	for _, version := range h.model.Versions {
		grown.Versions = append(grown.Versions, slices.Concat(version, added))
	}
	growing := grown
	growing.Growing = true
	h.step("walfile.Grow", func() error { return f.Grow(int64(len(grown.latest()))) }, grown, growing)
}

func (h *fileRun) rename() {
	from := h.model.Names[0]
	to := fileNames[(slices.Index(fileNames, from)+1+h.IntN(2))%len(fileNames)]
	h.step("walfile.Rename", func() error { return walfile.Rename(h.path(from), h.path(to)) },
		h.model.named(to), h.model, h.model.named(to), h.model.named(from, to))
}

func playRegion(r *run) {
	h := newFileRun(r, walfile.Msync.String())
	if r.volume == crashsim.Pmem {
		h.label = walfile.PmemDrain.String()
	}
	var region *pmem.Region
	for round := range 2 {
		// The first round creates the file, and the second grows it.
		during := []fileModel{{}}
		if round > 0 {
			h.must(region.Close())
			during[0] = h.model
			h.model.Versions = [][]byte{slices.Concat(h.model.latest(), make([]byte, 1+h.IntN(5000)))}
		}
		during = append(during, fileModel{Names: h.model.Names, Versions: h.model.Versions, Growing: true})
		h.step("pmem.Map", func() (err error) {
			region, err = pmem.Map(h.path("a"), &pmem.Options{Size: int64(len(h.model.latest()))})
			return err
		}, h.model, during...)
		if h.failed {
			return
		}
		for range 10 {
			if h.writeRegion(region); h.failed {
				h.require(region.Persist(0, 1) != nil, "Persist succeeded after a failure")
				return
			}
		}
	}
	h.must(region.Close())
}

func (h *fileRun) writeRegion(region *pmem.Region) {
	p, off := h.pickWrite()
	q, qOff := h.pickWrite()
	written := h.model.written(p, off)
	both := written.written(q, qOff)
	word, wordOff := h.Uint64(), 8*h.Int64N(region.Size()/8)
	stored := func(m fileModel) fileModel {
		return m.written(binary.NativeEndian.AppendUint64(nil, word), wordOff).synced()
	}
	switch h.IntN(7) {
	case 0:
		h.step("pmem.WriteAt", func() error { return second(region.WriteAt(p, off)) }, written.synced(), written)
	case 1:
		h.step("pmem.WriteGather", func() error { return second(region.WriteGather(halves(p), off)) }, written.synced(), written)
	case 2:
		h.step("pmem.Persist", func() error {
			return region.Persist(off, int64(copy(region.Bytes()[off:], p)))
		}, written.synced(), written)
	case 3:
		h.step("pmem.StoreUint64", func() error { return region.StoreUint64(wordOff, word) }, stored(h.model), h.model, stored(h.model))
	case 4:
		h.step("pmem.Batch", func() error {
			return region.Batch(func(w io.WriterAt) error {
				return errors.Join(second(w.WriteAt(p, off)), second(w.WriteAt(q, qOff)))
			})
		}, both.synced(), both)
	case 5:
		h.step("pmem.PersistExtents", func() error {
			return region.PersistExtents(
				pmem.Extent{Off: off, Len: int64(copy(region.Bytes()[off:], p))},
				pmem.Extent{Off: qOff, Len: int64(copy(region.Bytes()[qOff:], q))})
		}, both.synced(), both)
	default: // the word publishes what the batch has written
		h.step("pmem.StoreUint64", func() error {
			return region.Batch(func(w io.WriterAt) error {
				return errors.Join(second(w.WriteAt(p, off)), region.StoreUint64(wordOff, word))
			})
		}, stored(written), written, stored(written))
	}
}

func second(_ int, err error) error { return err }

func halves(p []byte) [][]byte { return [][]byte{p[:len(p)/2], nil, p[len(p)/2:]} }
