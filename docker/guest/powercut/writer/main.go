//go:build guest && inguest

// Writer runs in the guest. It reports what a rig's logs hold, and then changes them until the
// power goes.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/docker/guest/powercut"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
)

var (
	rigName = flag.String("rig", "", "the name of the rig")
	boot    = flag.Uint64("boot", 0, "how many boots came before")
	work    = flag.Bool("work", false, "change the logs after reporting them")
)

func main() {
	flag.Parse()
	rigs := append(slices.Clone(powercut.Rigs), powercut.Unsynced)
	i := slices.IndexFunc(rigs, func(r powercut.Rig) bool { return r.Name() == *rigName })
	if i < 0 {
		fmt.Fprintf(os.Stderr, "writer: no rig is named %q\n", *rigName)
		os.Exit(2)
	}
	var logs sync.WaitGroup
	for _, kind := range rigs[i].Logs {
		logs.Go(func() { serve(kind) })
	}
	logs.Wait()
}

func serve(kind powercut.Log) {
	w := &workload{name: kind.Name, large: kind.Large}
	w.lastID.Store(*boot * idsPerBoot)
	root := os.Getenv(kind.DirVar)
	if root == "" {
		w.must(fmt.Errorf("%s is not set", kind.DirVar))
	}
	dir := filepath.Join(root, kind.Name)
	opts := &wal.Options{
		Method:      kind.Methods[*boot%uint64(len(kind.Methods))],
		SegmentSize: 64 << 10, // the smallest, so that cuts meet rolls and recycling
		MustExist:   *boot > 0,
		Logger:      slog.New(slog.DiscardHandler),
	}
	if kind.Adjust != nil {
		kind.Adjust(opts)
	}
	var ringOnly uint64
	if kind.Buffered {
		ringOnly = w.openBuffered(dir, opts)
	} else {
		w.open(dir, opts)
	}
	w.reportContents(ringOnly)
	if kind.SkipSyncs {
		w.must(w.log.Close())
		vfs.Mount(dir, unsyncedFS{vfs.OS})
		w.open(dir, opts)
	}
	if *work {
		w.run()
	}
	w.must(w.log.Close())
}

func (w *workload) open(dir string, opts *wal.Options) {
	var err error
	if w.log, err = wal.Open(dir, opts); err != nil {
		w.must(fmt.Errorf("under method %v: %w", opts.Method, err))
	}
}

func (w *workload) report(e powercut.Event) {
	e.Log = w.name
	// An event is one Write, and os.File does not mix those.
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		panic(err)
	}
}

func (w *workload) must(err error) {
	if err != nil {
		w.report(powercut.Event{Op: powercut.Failed, Error: err.Error()})
		os.Exit(1)
	}
}
