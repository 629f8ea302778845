package pool

import (
	"slices"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	// minFree is how many free files any log may keep.
	minFree = 2
	// maxRemade is how many more a log on pmem may keep once it has had to make again what it deleted.
	maxRemade = 4
	// minMapped is how many sealed segments and free files any log may keep mapped.
	minMapped = 8
	// maxSharedMappings bounds what all the logs of a process keep mapped beyond that.
	maxSharedMappings = 4096
	// periodsAhead is for how many periods, at the rate of the last one, free files are kept.
	periodsAhead = 4
)

// demand is what a log has lately asked of its pool.
type demand struct {
	freed   [4]int // by each of the latest truncations that freed any segment, newest first
	made    int    // segments, in this period
	deleted bool   // a segment has found no place in the pool since the last one was remade
	remade  int    // new files that a larger pool would have spared
}

// noteMiss records that a whole segment has to be a new file.
func (d *demand) noteMiss() {
	if d.deleted {
		d.deleted, d.remade = false, min(d.remade+1, maxRemade)
	}
}

func (d *demand) noteTruncation(freed int) {
	copy(d.freed[1:], d.freed[:])
	d.freed[0] = freed
}

// freeFiles returns how many are worth keeping. It goes by the second largest truncation, so that
// one that is not repeated gives its space back, and doubles that, as truncations vary.
func (d *demand) freeFiles() int {
	sorted := d.freed
	slices.Sort(sorted[:])
	return max(minFree, 2*sorted[len(sorted)-2]) + d.remade
}

// endPeriod returns how many free files the log is likely to use soon.
func (d *demand) endPeriod() int {
	made := d.made
	d.made = 0
	return max(minFree, periodsAhead*made)
}

// sharedMappings counts the mappings, each with a descriptor, that pools have claimed.
var sharedMappings struct {
	sync.Mutex
	claimed int
}

// claimMappings exchanges a claim for one of the wanted size, or for what is left.
func claimMappings(old, want int) int {
	limit := min(maxSharedMappings, vfs.MaxOpenFiles()/4)
	sharedMappings.Lock()
	defer sharedMappings.Unlock()
	others := sharedMappings.claimed - old
	granted := max(0, min(want, limit-others))
	sharedMappings.claimed = others + granted
	return granted
}
