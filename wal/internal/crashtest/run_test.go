package crashtest

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/walfile"
)

// lossesPerMoment is how many of the states that power loss could leave at one moment are tried.
const lossesPerMoment = 2

// expectation is what must hold after a crash. Its fields are exported so that it can be saved.
type expectation interface{ check(c crash) error }

// crash is a state to check. The seed makes the checker's own choices.
type crash struct {
	State *crashsim.State
	Root  string // where it was mounted
	Seed  uint64

	recovered **contents // where to remember the log that this state holds
}

// moment is a point in a history at which it could have ended.
type moment struct {
	state *crashsim.State
	call  crashsim.Op // about to happen; empty once the operation has returned
	seen  uint64      // the index after the last record that was acknowledged or readable
}

// violation is a broken promise, and all that is needed to see it again.
type violation struct {
	Message  string
	Trace    []string
	Crash    crash
	Expected expectation // nil if it was a call's result that was wrong
}

// cell is a row and a column of the table of counts.
type cell struct{ operation, method string }

// run is one history.
type run struct {
	*rand.Rand
	machine   *crashsim.Machine
	scheduler *crashsim.Scheduler // nil unless it runs in order
	unchecked bool                // its states are only counted
	crowded   bool                // it may have concurrent writers
	root      string              // the same after every reboot
	checks    []func()
	volume    string
	method    walfile.Method
	trace     []string
	made      [][]byte        // all that bytes has returned
	states    map[uint64]cell // those checked, by hash
	logs      map[uint64]**contents
	sample    int                      // if not 0, only about this many of an operation's moments are examined, and its end
	drops     func(crashsim.Call) bool // picks the barriers to leave out; may be nil

	observe func(crashsim.Call) // sees each call; may be nil

	// The interceptor shares these with the history.
	seen     func(*crashsim.State) uint64
	fuse     atomic.Int64 // the calls until one fails
	reach    int64        // if not 0, any of this many calls is as likely to be that one
	injected atomic.Bool  // one has, since the last open
	dropped  atomic.Bool
	moments  []moment
	noise    *rand.Rand
}

// The scripts that seeds choose from.
var (
	plainScripts  = []func(*run){playWalfile, playRegion, playRetries, playGaps, playUpdates, playUpgrade, playPurge, playWorkloads, playParallel, playLog, playLog, playLog, playLog}
	bufferScripts = []func(*run){playBuffered, playBufferRetries, playBuffered, playBufferedGaps, playBufferedUpgrade, playBufferedPurge}
	allScripts    = slices.Concat(plainScripts, bufferScripts)
)

func play(t *testing.T, seed uint64, drops func(crashsim.Call) bool, scripts []func(*run)) (*run, *violation) {
	return playScript(t, seed, drops, scripts[seed%uint64(len(scripts))])
}

func playScript(t *testing.T, seed uint64, drops func(crashsim.Call) bool, script func(*run)) (r *run, v *violation) {
	r = &run{
		Rand: rand.New(rand.NewPCG(seed, 1)), noise: rand.New(rand.NewPCG(seed, 2)),
		states: map[uint64]cell{}, logs: map[uint64]**contents{}, drops: drops, crowded: isCrowded(seed),
		volume: crashsim.Disk, seen: func(*crashsim.State) uint64 { return 0 },
	}
	if r.oneIn(3) {
		r.volume = crashsim.Pmem
	}
	r.root = claimRoot(seed, storageOf(seed))
	defer roots.Delete(r.root)
	history := func() {
		r.machine = crashsim.BootScheduled(r.root, crashsim.Empty(), seed, r.scheduler)
		defer func() {
			r.machine.Intercept(nil)
			r.machine.Unmount()
		}()
		script(r)
	}
	if t == nil || r.crowded {
		v = r.freely(history)
	} else {
		v = r.inOrder(t, seed, history)
	}
	// A log and its buffer know each other by absolute paths, so the checks wait for the history's root.
	for _, check := range r.checks {
		if earlier := r.freely(check); earlier != nil {
			return r, earlier
		}
	}
	r.checks = nil
	return r, v
}

// roots holds the paths at which histories are mounted.
var roots sync.Map

// claimRoot returns a path that depends only on the seed, as a log stores it, unless that one is in use.
func claimRoot(seed uint64, storage string) string {
	root, _ := filepath.Abs(fmt.Sprint("/", storage, "history-", seed)) // rooted already, but for a drive letter
	for {
		if _, taken := roots.LoadOrStore(root, true); !taken {
			return root
		}
		root += "+"
	}
}

func (r *run) attempt(step func()) (v *violation) {
	defer func() {
		if p := recover(); p != nil {
			if v, _ = p.(*violation); v == nil {
				v = &violation{Message: fmt.Sprintf("panic: %v\n%s", p, debug.Stack()), Crash: crash{State: r.machine.Kill()}}
			}
			if v.Trace == nil {
				v.Trace = r.trace
			}
		}
	}()
	step()
	return nil
}

func (r *run) oneIn(n int) bool { return r.IntN(n) == 0 }

func (r *run) note(format string, args ...any) {
	r.trace = append(r.trace, fmt.Sprintf(format, args...))
}

// require ends the history unless ok.
func (r *run) require(ok bool, format string, args ...any) {
	if !ok {
		panic(&violation{Message: fmt.Sprintf(format, args...), Crash: crash{State: r.machine.Kill()}})
	}
}

func (r *run) must(err error) { r.require(err == nil, "%v", err) }

// bytes may be compressible.
func (r *run) bytes(n int) []byte {
	b := r.randomBytes(n)
	if isPacked(r.root) && n > 2*period && !r.oneIn(4) {
		for i := period; i < n; i++ {
			b[i] = b[i-period]
		}
	}
	return b
}

func (r *run) randomBytes(n int) []byte {
	b := make([]byte, n)
	var word uint64
	for i := range b {
		if i%8 == 0 {
			word = r.Uint64()
		}
		b[i], word = byte(word), word>>8
	}
	r.made = append(r.made, b)
	return b
}

func pickMethod(rng *rand.Rand, volume string) walfile.Method {
	methods := walfile.Methods()
	switch {
	case rng.IntN(16) == 0:
		return walfile.Auto
	case volume == crashsim.Pmem && rng.IntN(2) == 0:
		return walfile.PmemDrain
	}
	return methods[rng.IntN(len(methods)-1)]
}

func (r *run) intercept(c crashsim.Call) crashsim.Outcome {
	if r.observe != nil {
		r.observe(c)
	}
	if !c.Op.ReadOnly() {
		state := c.Kill()
		r.moments = append(r.moments, moment{state, c.Op, r.seen(state)})
	}
	if c.Op.Barrier() && r.drops != nil && r.drops(c) {
		r.dropped.Store(true)
		return crashsim.Drop
	}
	if c.Op == crashsim.OpFlush || c.Op == crashsim.OpFence {
		return crashsim.Proceed
	}
	// Reads are many, and would otherwise take most of the failures.
	if (!c.Op.ReadOnly() || r.noise.IntN(4) == 0) && r.fuse.Add(-1) == 0 {
		r.injected.Store(true)
		if c.Op.ReadOnly() || r.noise.IntN(3) > 0 {
			return crashsim.FailIO
		}
		return crashsim.FailFull
	}
	switch r.noise.IntN(40) {
	case 0:
		return crashsim.Interrupt
	case 1:
		return crashsim.Short
	}
	return crashsim.Proceed
}

// watch runs an operation, and returns the moments during it and the one after it. If faulty, one
// of its calls may fail.
func (r *run) watch(faulty bool, operation func()) []moment {
	r.fuse.Store(0)
	if faulty && r.reach > 0 {
		r.fuse.Store(1 + r.Int64N(r.reach))
	} else if faulty {
		r.fuse.Store(1 + r.Int64N(1+r.Int64N(16)))
	}
	r.machine.Intercept(r.intercept)
	operation()
	r.machine.Intercept(nil)
	seen := r.seen(r.machine.Kill()) // first, as commits may go on in the background
	moments := append(r.moments, moment{state: r.machine.Kill(), seen: seen})
	r.moments = nil
	return moments
}

// examine cuts the power at each moment, and checks what is left once the history is over.
func (r *run) examine(operation, method string, moments []moment, expect func(moment) expectation) {
	if r.drops != nil && !r.dropped.Load() {
		return
	}
	trace := r.trace
	for i, at := range moments {
		if r.sample > 0 && at.call != "" && r.noise.IntN(len(moments)) >= r.sample {
			continue
		}
		expected := expect(at)
		r.checks = append(r.checks, func() {
			// The number of moments may depend on timing, so it must not move the history's generator.
			rng := rand.New(rand.NewPCG(uint64(len(trace)), uint64(i)+uint64(len(r.states))<<16))
			var failed crash
			search := crashsim.Search{RandomOnly: true, Check: func(_ crashsim.Moment, after *crashsim.State) error {
				c := r.crashOf(after, rng.Uint64(), cell{operation, method})
				if r.unchecked {
					return nil
				}
				err := expected.check(c)
				if err != nil {
					failed = c
				}
				return err
			}}
			_, f := search.Run([]crashsim.Moment{{State: at.state, Op: at.call}}, lossesPerMoment, rng.Uint64())
			if f == nil {
				return
			}
			if r.drops == nil { // a failure that is meant to happen needs no explaining
				f.Shrink()
			}
			message := fmt.Sprintf("power lost at moment %d of %d (%s) of %s: %v\nlost: %s",
				i+1, len(moments), at.call, operation, f.Err, strings.Join(f.Lost(), "\nlost: "))
			panic(&violation{Message: message, Trace: trace, Crash: failed, Expected: expected})
		})
	}
}

// crashOf counts a state, and prepares it for a check.
func (r *run) crashOf(state *crashsim.State, seed uint64, at cell) crash {
	hash := state.Hash(format.LockName)
	if _, known := r.states[hash]; !known {
		r.states[hash] = at
	}
	// The lock file makes no state distinct, but what it has published decides whether a log opens.
	if hash = state.Hash(""); r.logs[hash] == nil {
		r.logs[hash] = new(*contents)
	}
	return crash{State: state, Root: r.root, Seed: seed, recovered: r.logs[hash]}
}

// pickMoment favours the moments before a barrier, when the most is at stake.
func (r *run) pickMoment(moments []moment) moment {
	first, second := moments[int(r.Float64()*float64(len(moments)))], moments[int(r.Float64()*float64(len(moments)))]
	if first.call.Barrier() {
		return first
	}
	return second
}

// reboot goes on from a kill in the given state, or from power loss. Nothing may be left open.
func (r *run) reboot(state *crashsim.State, powerLost bool) {
	if powerLost {
		state = state.PowerLoss(r.Uint64())
	}
	r.machine.Unmount()
	r.machine = crashsim.BootScheduled(r.root, state, r.Uint64(), r.scheduler)
}
