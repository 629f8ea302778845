package group

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCallsThatComeDuringWorkShareTheNextGroup(t *testing.T) {
	var q Queue[int]
	var groups [][]int
	var callers sync.WaitGroup
	finished := false
	record := func(calls []int) { groups = append(groups, calls) }
	q.Do(0, func(calls []int) {
		for i := 1; i <= 3; i++ {
			callers.Add(1)
			go func() {
				defer callers.Done()
				q.Do(i, record, func([]int) { finished = true })
				assert.True(t, finished, "call %d returned before its group was done", i)
			}()
			for q.Joined() < i {
				runtime.Gosched()
			}
		}
		record(calls)
	}, nil)
	callers.Wait()
	require.Equal(t, [][]int{{0}, {1, 2, 3}}, groups)
}

func TestOnlyWorkHoldsTheLock(t *testing.T) {
	var q Queue[int]
	var free []bool
	try := func([]int) { free = append(free, q.TryLock()) }
	q.Do(0, try, try)
	require.Equal(t, []bool{false, true}, free)
}

func TestTryLockDoesNotPassAGroup(t *testing.T) {
	var q Queue[int]
	q.join(0)
	require.False(t, q.TryLock())
}
