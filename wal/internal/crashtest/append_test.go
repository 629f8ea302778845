package crashtest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/wal"
)

// call is one append, and how it ended.
type call struct {
	records [][]byte
	last    uint64 // 0 if it was given no index, or did not say
	err     error
}

func (h *logRun) newCall(records int) *call {
	c := &call{}
	for range records {
		// Many are of one size, so that a new record often ends where an old one begins.
		size := []int{0, 32, 32, 32, 480, h.IntN(100), h.IntN(1500), h.IntN(24_000)}[h.IntN(8)]
		c.records = append(c.records, h.bytes(size))
	}
	return c
}

func (h *logRun) acknowledge(last uint64) {
	for old := h.acked.Load(); old <= last && !h.acked.CompareAndSwap(old, last+1); {
		old = h.acked.Load()
	}
}

func (h *logRun) send(c *call) {
	if c.last, c.err = h.log.Append(c.records...); c.err == nil {
		h.acknowledge(c.last)
	}
}

func (h *logRun) appendOne()  { h.appendCall("Append, one", h.newCall(1)) }
func (h *logRun) appendMany() { h.appendCall("Append, many", h.newCall(2+h.IntN(6))) }

func (h *logRun) appendOversized() {
	h.appendCall("Append, oversized", &call{records: [][]byte{h.bytes(segmentSize - 5000 + h.IntN(20_000))}})
}

func (h *logRun) appendCall(operation string, c *call) {
	h.appends(operation, []*call{c}, func() error { h.send(c); return nil })
}

// appendAsync may leave its calls in the queue for the next operation, unless that could hide a failure.
func (h *logRun) appendAsync() {
	calls, wait := []*call{h.newCall(1), h.newCall(3), h.newCall(2)}, h.faults || h.oneIn(2)
	h.appends("AppendAsync", calls, func() error {
		var last uint64
		for _, c := range calls {
			if c.last, c.err = h.log.AppendAsync(c.records...); c.err == nil {
				last = c.last
			}
			h.scheduler.Yield()
		}
		if !wait {
			return nil
		}
		err := h.log.WaitDurable(context.Background(), last)
		if err == nil {
			h.acknowledge(last)
		}
		return err
	})
}

// appendContext gives up at about the time of its commit, if at all.
func (h *logRun) appendContext() {
	c, patience := h.newCall(1+h.IntN(3)), 2000 // in turns given to others
	if h.oneIn(2) {
		patience = h.IntN(1 << h.IntN(8))
	}
	if h.faults { // a failure after giving up would be laid at the door of the next operation
		h.appendCall("Append, many", c)
		return
	}
	h.appends("AppendContext", []*call{c}, func() error {
		ctx, cancel := context.WithCancel(context.Background())
		var canceller sync.WaitGroup
		defer canceller.Wait()
		defer cancel()
		canceller.Go(func() {
			for i := 0; i < patience && ctx.Err() == nil; i++ {
				h.scheduler.Yield()
			}
			cancel()
		})
		if c.last, c.err = h.log.AppendContext(ctx, c.records...); c.err == nil {
			h.acknowledge(c.last)
		}
		return nil
	})
}

func (h *logRun) appendConcurrently() {
	var calls []*call
	for range 2 * (2 + h.IntN(3)) {
		calls = append(calls, h.newCall(1+h.IntN(2)))
	}
	h.appends("Append, concurrent", calls, func() error {
		var writers sync.WaitGroup
		for own := range slices.Chunk(calls, 2) {
			writers.Go(func() {
				h.send(own[0])
				h.send(own[1])
			})
		}
		writers.Wait()
		return nil
	})
}

// appends runs an operation that makes the calls, and adds them to the model by their results.
func (h *logRun) appends(operation string, calls []*call, send func() error) {
	h.note("%s", operation)
	var err error
	moments := h.do(func() {
		err = send()
		h.followFlush()
	})
	h.excuse(err)
	m, failed := h.model(), errors.Is(err, wal.ErrFailed)
	slices.SortStableFunc(calls, func(a, b *call) int { return cmp.Compare(a.last, b.last) })
	for _, c := range calls {
		var records []digest
		size := 0
		for _, data := range c.records {
			records, size = append(records, digestOf(data)), size+len(data)
		}
		h.note("  %d records of %d bytes: %d, %v", len(records), size, c.last, c.err)
		if !h.refused(c.err) && !errors.Is(c.err, context.Canceled) {
			h.excuse(c.err)
		}
		switch {
		case errors.Is(c.err, wal.ErrFailed):
			m.Loose, failed = append(slices.Clip(m.Loose), records), true
		case c.err == nil || c.last != 0:
			m.Log.Records = slices.Concat(m.Log.Records, records)
			m.CallEnds = append(slices.Clip(m.CallEnds), c.last+1)
			h.require(m.Log.next() == c.last+1, "a call ended at index %d, not %d", c.last, m.Log.next()-1)
		}
	}
	if e := h.expecting(m); h.conclude(operation, moments, e, e) && failed {
		h.retire()
	}
}
