//go:build linux

// Command bench measures pmemkit beside its peers. Each suite has a folder, and what they share is under internal.
package main

import (
	"github.com/pmemkit/pmem/bench/appends"
	"github.com/pmemkit/pmem/bench/backup"
	"github.com/pmemkit/pmem/bench/buffer"
	"github.com/pmemkit/pmem/bench/cache"
	"github.com/pmemkit/pmem/bench/engines"
	"github.com/pmemkit/pmem/bench/experiment"
	"github.com/pmemkit/pmem/bench/fua"
	"github.com/pmemkit/pmem/bench/history"
	"github.com/pmemkit/pmem/bench/idle"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/opening"
	"github.com/pmemkit/pmem/bench/packs"
	"github.com/pmemkit/pmem/bench/queues"
	"github.com/pmemkit/pmem/bench/raft"
	"github.com/pmemkit/pmem/bench/reading"
	"github.com/pmemkit/pmem/bench/replay"
	"github.com/pmemkit/pmem/bench/salvage"
	"github.com/pmemkit/pmem/bench/streams"
	"github.com/pmemkit/pmem/bench/volume"
	"github.com/pmemkit/pmem/bench/workloads"
)

func main() {
	harness.Main(appends.Disk, appends.Pmem, appends.Storage, volume.Suite, packs.Suite, replay.Suite, queues.Suite,
		workloads.Checkpoints, workloads.Growth, workloads.Records, workloads.Followers, workloads.Levels, fua.Suite,
		backup.Suite, history.Suite, buffer.Suite, cache.Suite,
		experiment.Suite, raft.Suite, streams.Suite, engines.Suite, reading.Suite, idle.Suite, opening.Suite, salvage.Suite)
}
