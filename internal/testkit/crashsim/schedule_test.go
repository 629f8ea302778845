package crashsim

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSeedsPickEveryOrder(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	root := t.TempDir()
	orders := map[string]bool{}
	for seed := range uint64(1000) {
		scheduler := NewScheduler(seed)
		m := BootScheduled(root, Empty(), seed, scheduler)
		order := ""
		m.Intercept(func(c Call) Outcome {
			order += c.Path[len(c.Path)-1:]
			return Proceed
		})
		var callers sync.WaitGroup
		for _, name := range []string{"a", "b"} {
			callers.Go(func() {
				_ = m.Mkdir(m.Path(Disk, name), 0) // the order shows a failure
				_ = m.SyncDir(m.Path(Disk, name))
			})
		}
		callers.Wait()
		scheduler.Stop()
		m.Unmount()
		orders[order] = true
	}
	want := map[string]bool{"aabb": true, "abab": true, "abba": true, "baab": true, "baba": true, "bbaa": true}
	require.Equal(t, want, orders)
}
