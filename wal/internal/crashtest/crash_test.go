package crashtest

import (
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/walfile"
)

var (
	firstSeed    = flag.Uint64("crash.seed", 1, "the seed of the first history")
	minHistories = flag.Int("crash.histories", 22, "run at least this many histories")
	minStates    = flag.Int("crash.states", 0, "go on until this many distinct crash states are checked")
	replayPath   = flag.String("crash.replay", "", "a saved failure for TestReplay")
)

func TestMain(m *testing.M) {
	gob.Register(logExpectation{})
	gob.Register(fileExpectation{})
	gob.Register(backupExpectation{})
	gob.Register(updateExpectation{})
	// Nearly all of the heap is garbage. The ballast is never touched and takes no memory, but it spaces
	// the collections about 50 MiB apart, and keeps Go from returning pages that it must then fault in again.
	ballast := make([]byte, 1<<30)
	debug.SetGCPercent(5)
	m.Run()
	runtime.KeepAlive(ballast)
}

// verdict sees each history that has been played, and reports whether that is enough.
type verdict func(seed uint64, r *run, v *violation) bool

// explore is exploreInOrder with no history in order.
func explore(scripts []func(*run), drops func(crashsim.Call) bool, done verdict) {
	exploreInOrder(nil, scripts, drops, done)
}

// exploreInOrder plays histories on every core until done says to stop. That sees them in the order of their seeds.
func exploreInOrder(t *testing.T, scripts []func(*run), drops func(crashsim.Call) bool, done verdict) {
	var (
		mu      sync.Mutex
		workers sync.WaitGroup
		next    = *firstSeed
		judged  = *firstSeed
		played  = map[uint64]func() bool{} // those that wait for an earlier seed
		stop    bool
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for !stop {
				seed := next
				next++
				mu.Unlock()
				r, v := play(t, seed, drops, scripts)
				mu.Lock()
				played[seed] = func() bool { return done(seed, r, v) }
				for ; !stop && played[judged] != nil; judged++ {
					stop = played[judged]()
					delete(played, judged)
				}
			}
		})
	}
	workers.Wait()
}

func TestHistories(t *testing.T) {
	if testing.Short() {
		*minHistories = min(*minHistories, len(allScripts))
	}
	histories, distinct, counts := 0, map[uint64]struct{}{}, map[cell]int{}
	exploreInOrder(t, allScripts, nil, func(seed uint64, r *run, v *violation) bool {
		if v != nil {
			path, err := v.save(os.TempDir(), seed)
			t.Errorf("%s\n%s\nrun it again with -crash.seed=%d, or with -run Replay -crash.replay=%s (%v)",
				strings.Join(v.Trace, "\n"), v.Message, seed, path, err)
		}
		histories++
		for hash, at := range r.states {
			if _, known := distinct[hash]; !known {
				distinct[hash] = struct{}{}
				counts[at]++
			}
		}
		// Histories that yield almost nothing must end in a failure, not go on for ever.
		barren := histories > *minHistories+*minStates/10
		return v != nil || barren || histories >= *minHistories && len(distinct) >= *minStates
	})
	t.Logf("%d distinct crash states from %d histories, from seed %d\n%s", len(distinct), histories, *firstSeed, table(counts))
	buffered := 0
	for at, n := range counts {
		if strings.HasPrefix(at.method, ringLabel("")) {
			buffered += n
		}
	}
	t.Logf("%d of them are with a buffer", buffered)
	if !t.Failed() {
		require.GreaterOrEqual(t, buffered, len(distinct)/20)
		require.GreaterOrEqual(t, len(distinct), max(*minStates, histories))
	}
}

func table(counts map[cell]int) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', tabwriter.AlignRight)
	operations := map[string]bool{}
	totals := map[cell]int{}
	for at, n := range counts {
		operations[at.operation] = true
		for _, sum := range []cell{at, {at.operation, "all"}, {"all", at.method}, {"all", "all"}} {
			totals[sum] += n
		}
	}
	var columns []string
	for _, method := range append(walfile.Methods(), walfile.Auto) {
		columns = append(columns, method.String())
	}
	columns = append(columns, ringLabel(crashsim.Pmem), ringLabel(crashsim.Disk), "all")
	lines := []string{"\t" + strings.Join(columns, "\t")}
	for _, operation := range append(slices.Sorted(maps.Keys(operations)), "all") {
		line := operation
		for _, method := range columns {
			line += fmt.Sprint("\t", totals[cell{operation, method}])
		}
		lines = append(lines, line)
	}
	_, _ = fmt.Fprint(w, strings.Join(lines, "\t\n"), "\t\n") // to memory
	_ = w.Flush()
	return out.String()
}

func (v *violation) save(dir string, seed uint64) (string, error) {
	f, err := os.CreateTemp(dir, fmt.Sprintf("crash-%d-*.gob", seed))
	if err != nil {
		return "", err
	}
	return f.Name(), errors.Join(gob.NewEncoder(f).Encode(v), f.Close())
}

// replay returns what is wrong with a saved state.
func replay(t *testing.T, path string) error {
	f, err := os.Open(path)
	require.NoError(t, err)
	defer f.Close()
	var v violation
	require.NoError(t, gob.NewDecoder(f).Decode(&v))
	t.Logf("%s\n%s", strings.Join(v.Trace, "\n"), v.Message)
	require.NotNil(t, v.Expected, "it was a call's result that was wrong, not a crash state: follow the trace, or run its seed")
	return v.Expected.check(v.Crash)
}

// TestReplay checks the state that -crash.replay names, or else that a failure can be replayed.
func TestReplay(t *testing.T) {
	if *replayPath != "" {
		require.NoError(t, replay(t, *replayPath))
		return
	}
	for seed := uint64(0); seed < 4; seed++ {
		_, v := play(t, seed, func(crashsim.Call) bool { return true }, allScripts)
		require.NotNil(t, v, "a history passed with no barriers at all")
		path, err := v.save(t.TempDir(), seed)
		require.NoError(t, err)
		require.Error(t, replay(t, path))
	}
}
