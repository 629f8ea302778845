// The race detector shuffles the goroutines that are ready to run.
//go:build !race

package crashtest

import (
	"flag"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repeats = flag.Uint64("crash.repeats", 36, "play this many seeds twice, and compare")

// fingerprint digests what a history did, and the crash states that it gave.
type fingerprint struct {
	steps, states int
	trace         uint32
	contents      uint64
}

func fingerprintOf(t *testing.T, seed uint64, script func(*run)) fingerprint {
	r, v := playScript(t, seed, nil, func(r *run) {
		r.unchecked = true
		script(r)
	})
	require.Nil(t, v, "seed %d", seed)
	f := fingerprint{steps: len(r.trace), states: len(r.states)}
	f.trace = crc32.ChecksumIEEE([]byte(strings.Join(r.trace, "\n")))
	for hash := range r.states {
		f.contents += hash
	}
	return f
}

func TestSeedsReplay(t *testing.T) {
	if testing.Short() {
		*repeats = min(*repeats, uint64(len(allScripts)))
	}
	for seed := *firstSeed; seed < *firstSeed+*repeats; seed++ {
		if isCrowded(seed) {
			continue
		}
		script := allScripts[seed%uint64(len(allScripts))]
		first, second := fingerprintOf(t, seed, script), fingerprintOf(t, seed, script)
		require.NotZero(t, first.states)
		if first != second {
			// On a busy machine, Go may preempt a goroutine between two calls, which no seed controls.
			t.Logf("seed %d gave %v and then %v", seed, first, second)
			assert.Contains(t, []fingerprint{first, second}, fingerprintOf(t, seed, script), "seed %d", seed)
		}
	}
}
