package crashtest

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/internal/sys/simulated"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// appendInParallel has some writers each reserve a place on pmem, and returns the order in which they were filled.
// It needs no clock, so the scheduler chooses that order.
func (h *logRun) appendInParallel(writers int) (order string) {
	var calls []*call
	for range writers {
		c := &call{records: [][]byte{h.bytes(4096 + h.IntN(200))}}
		if h.oneIn(3) {
			c.records = append(c.records, h.bytes(h.IntN(100)), h.bytes(h.IntN(2000)))
		}
		calls = append(calls, c)
	}
	var byGoroutine sync.Map
	var fenced []*call
	h.observe = func(c crashsim.Call) {
		if own, ok := byGoroutine.Load(simulated.Goroutine()); ok && c.Op == crashsim.OpFence {
			fenced = append(fenced, own.(*call))
		}
	}
	defer func() { h.observe = nil }()
	sent := slices.Clone(calls)
	h.appends("Append, parallel", calls, func() error {
		var all sync.WaitGroup
		for _, c := range sent {
			all.Go(func() {
				byGoroutine.Store(simulated.Goroutine(), c)
				h.send(c)
			})
		}
		all.Wait()
		return nil
	})
	for _, c := range fenced {
		order += strconv.Itoa(slices.Index(calls, c)) // which are sorted by index now
	}
	return order
}

// wanderInParallel mixes those with all other operations.
func wanderInParallel(r *run, filled func(order string)) {
	r.volume = crashsim.Pmem
	h := newLogRun(r)
	h.insist = func(o *wal.Options) { o.Method, o.Compression = walfile.PmemDrain, 0 }
	h.wander(20, slices.Repeat([]func(){func() { filled(h.appendInParallel(2 + h.IntN(5))) }}, 30)...)
}

func playParallel(r *run) {
	if isSealed(r.root) { // whose commits are grouped
		playLog(r)
		return
	}
	wanderInParallel(r, func(string) {})
}

func TestReservationsAreFilledInEveryOrder(t *testing.T) {
	const ordersOfThree = 6
	seen := map[string]bool{}
	for seed := uint64(1); seed < 200 && len(seen) < ordersOfThree; seed++ {
		if isCrowded(seed) {
			continue
		}
		requireKept(t, seed, func(r *run) {
			wanderInParallel(r, func(order string) {
				firstThree := strings.Join(strings.FieldsFunc(order, func(c rune) bool { return c > '2' }), "")
				if len(firstThree) == 3 && slices.Equal(slices.Sorted(slices.Values([]byte(firstThree))), []byte("012")) {
					seen[firstThree] = true
				}
			})
		})
	}
	assert.Len(t, seen, ordersOfThree, "%v", seen)
}
