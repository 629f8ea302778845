//go:build linux

package experiment

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/walfile"
)

var experimentWorkers = harness.RegisterWorker("experiment", func() harness.Handler[experimentLoad] { return &experimentHandler{} })

// experimentLoad is a round in which each writer commits again and again: it writes Pages pages
// at the file's next place, and syncs. The file is written round and round, like a recycled segment.
type experimentLoad struct {
	Path                     string
	FileSize                 int64
	Method                   walfile.Method
	PageSize, Pages, Writers int
	Gather                   bool
	Length                   time.Duration
}

type experimentHandler struct {
	file   *walfile.File
	random *rand.ChaCha8
}

func (h *experimentHandler) Close() error {
	if h.file == nil {
		return nil
	}
	return h.file.Close()
}

// create writes the file once, so that no round pays for a first touch.
func (h *experimentHandler) create(load experimentLoad) (err error) {
	// KeepCache spares fdatasync the calls that drop pages, which PostgreSQL did not make.
	if h.file, err = walfile.Create(load.Path, load.FileSize, &walfile.Options{Method: load.Method, KeepCache: true}); err != nil {
		return err
	}
	h.random = rand.NewChaCha8([32]byte{})
	chunk := bytes.Repeat([]byte{1}, 1<<20)
	for offset := int64(0); offset < load.FileSize; offset += int64(len(chunk)) {
		if _, err := h.file.WriteAt(chunk, offset); err != nil {
			return err
		}
	}
	return h.file.Sync()
}

func (h *experimentHandler) Handle(load experimentLoad) (harness.Sample, error) {
	if h.file == nil {
		if err := h.create(load); err != nil {
			return nil, err
		}
	}
	pages := make([][]byte, load.Pages)
	for i := range pages {
		pages[i] = make([]byte, load.PageSize)
		_, _ = h.random.Read(pages[i]) // It cannot fail.
	}
	size := int64(load.Pages * load.PageSize)
	var written atomic.Int64
	var writers sync.WaitGroup
	failures := make([]error, load.Writers)
	cpu, start := harness.CPUTime(), time.Now()
	for w := range load.Writers {
		writers.Go(func() {
			// Reading the clock costs a good part of a commit on pmem.
			for n := 1; failures[w] == nil && (n%16 != 0 || time.Since(start) < load.Length); n++ {
				failures[w] = h.commit(pages, (written.Add(size)-size)%load.FileSize, load.Gather)
			}
		})
	}
	writers.Wait()
	seconds, commits := time.Since(start).Seconds(), float64(written.Load()/size)
	sample := harness.Sample{
		"commits/s": commits / seconds,
		"MB/s":      float64(written.Load()) / 1e6 / seconds,
		"cpu-ns/op": float64(harness.CPUTime()-cpu) / commits,
	}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	last := make([]byte, size)
	if _, err := h.file.ReadAt(last, (written.Load()-size)%load.FileSize); err != nil {
		return nil, err
	}
	if !bytes.Equal(last, slices.Concat(pages...)) {
		return nil, fmt.Errorf("%s does not hold the last commit", load.Path)
	}
	return sample, nil
}

func (h *experimentHandler) commit(pages [][]byte, offset int64, gather bool) error {
	if gather {
		if _, err := h.file.WriteGather(pages, offset); err != nil {
			return err
		}
		return h.file.Sync()
	}
	for _, page := range pages {
		if _, err := h.file.WriteAt(page, offset); err != nil {
			return err
		}
		offset += int64(len(page))
	}
	return h.file.Sync()
}
