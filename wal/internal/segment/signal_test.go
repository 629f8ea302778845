package segment

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// emptyCatalog returns a Catalog without files, and a function that makes its records durable up to last.
func emptyCatalog() (c *Catalog, commit func(last uint64)) {
	state := format.NewControl(format.LogID{}, format.OwnedBy(""))
	c = NewCatalog(nil, state, state.First, Files)
	return c, func(last uint64) {
		end := state.First
		end.Index = last + 1
		c.Advance(end)
	}
}

// startWaiters starts a Wait for each index, in a synctest bubble. Each call of woken returns those that have ended since.
func startWaiters(ctx context.Context, c *Catalog, indexes ...uint64) (woken func() []uint64) {
	ended, version := make(chan uint64, len(indexes)), c.Changed.Version()
	for _, index := range indexes {
		go func() {
			c.Changed.Wait(ctx, version, index)
			ended <- index
		}()
	}
	synctest.Wait()
	return func() (indexes []uint64) {
		for synctest.Wait(); len(ended) > 0; {
			indexes = append(indexes, <-ended)
		}
		slices.Sort(indexes)
		return indexes
	}
}

func TestWaiterIsWokenOnlyByItsRecordOrANotify(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, commit := emptyCatalog()
		woken := startWaiters(t.Context(), c, 9, 3, 2, 7, 3, 4)
		commit(1)
		assert.Empty(t, woken())
		commit(3)
		assert.Equal(t, []uint64{2, 3, 3}, woken())
		commit(6)
		assert.Equal(t, []uint64{4}, woken())
		c.Changed.Notify()
		assert.Equal(t, []uint64{7, 9}, woken())
		assert.Nil(t, c.Changed.waiters)
	})
}

func TestWaitSeesAChangeThatCameBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, commit := emptyCatalog()
		old := c.Changed.Version()
		c.Changed.Notify()
		commit(1)
		woken := startWaiters(t.Context(), c, 1, 2)
		assert.Equal(t, []uint64{1}, woken())

		start := time.Now()
		c.Changed.Wait(t.Context(), old, 9)
		assert.Zero(t, time.Since(start))
		assert.Empty(t, woken())
	})
}

func TestWaiterThatGivesUpLeavesTheOthersToBeWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, commit := emptyCatalog()
		woken := startWaiters(t.Context(), c, 2, 3)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c.Changed.Wait(ctx, c.Changed.Version(), 1)
		assert.Len(t, c.Changed.waiters, 2)
		commit(3)
		assert.Equal(t, []uint64{2, 3}, woken())
	})
}

func TestCommitTakesNoLockAndWakesOneWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, commit := emptyCatalog()
		woken := startWaiters(t.Context(), c, 1, 1, 2, 2)
		c.Changed.mu.Lock()
		commit(1)
		commit(2)
		assert.Nil(t, c.Changed.first.Load())
		assert.Len(t, c.Changed.waiters, 4)
		c.Changed.mu.Unlock()
		assert.Len(t, woken(), 4)
	})
}

// Each commit is the last until every waiter has seen it, so a lost wake-up is a deadlock, which synctest reports.
func TestNoWakeUpIsLostInARace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, commit := emptyCatalog()
		for index := uint64(1); index <= 5000; index++ {
			ctx, cancel := context.WithCancel(t.Context())
			version, awaited, change := c.Changed.Version(), index, commit
			if index%4 == 0 {
				awaited, change = index+1, func(uint64) { c.Changed.Notify() }
			}
			var waiters sync.WaitGroup
			for _, ctx := range []context.Context{ctx, t.Context(), t.Context()} {
				waiters.Go(func() { c.Changed.Wait(ctx, version, awaited) })
			}
			for range index % 3 {
				runtime.Gosched()
			}
			cancel()
			change(index)
			waiters.Wait()
		}
		assert.Empty(t, c.Changed.waiters)
	})
}
