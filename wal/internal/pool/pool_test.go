package pool

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
)

// cycle fills n segments and truncates them, and returns how many free files there then are.
func (f *fixture) cycle(n uint64) int {
	end := f.fill(n)
	f.must(f.TruncateFront(end, end, func(state *format.Control) { state.PriorEpoch = 1 }))
	return f.freeFiles()
}

func (f *fixture) freeFiles() int { return int(f.pool.freeBytes() / small) }

func TestPoolFollowsRepeatedTruncations(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		assert.Equal(t, minFree, f.cycle(20), "one large truncation gives its space back")
		assert.Equal(t, 20, f.cycle(20))

		f.fail(crashsim.OpCreate)
		assert.Equal(t, 20, f.cycle(20))
		for _, free := range f.pool.free {
			assert.Equal(t, f.volume == crashsim.Pmem, free.open != nil, "whether %s is mapped", free.path)
		}
		f.cycle(1)
		f.cycle(1)
		kept := minFree
		if f.volume == crashsim.Pmem {
			kept++ // the second cycle made again what the first had deleted
		}
		assert.Equal(t, kept, f.cycle(1))
		f.assertFiles(sizes{f.end.Segment: small}, kept)
	})
}

// lagging is a buffer whose records are in the segments up to head.
type lagging struct {
	medium.Flusher
	head format.Position
}

func (l lagging) Flushed(format.Position) format.Position { return l.head }

func TestAnEstimatedFrontStaysBehindABuffersCheckpoint(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		first := f.fill(2)
		head, durable := first, first
		head.Offset, head.Index, head.Logical = first.Offset+64, first.Index+1, first.Logical+64
		durable.Offset, durable.Index, durable.Logical = first.Offset+128, first.Index+2, first.Logical+128
		f.flusher, first.Logical = lagging{f.flusher, head}, durable.Logical
		f.must(f.TruncateFront(first, durable, func(state *format.Control) { state.PriorEpoch = 1 }))
		assert.Equal(t, head.Logical, f.control.State().First.Logical)
	})
}

func TestPoolOnPmemKeepsWhatItHadToRemake(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		// Each truncation frees one segment, but the range swings by more than the pool holds.
		swing := func(n uint64) int {
			ends := make([]format.Position, n)
			for i := range ends {
				ends[i] = f.fill(1)
			}
			for _, end := range ends {
				f.must(f.TruncateFront(end, f.end, func(state *format.Control) { state.PriorEpoch = 1 }))
			}
			return f.freeFiles()
		}
		for round := range 2 * maxRemade {
			kept := minFree
			if f.volume == crashsim.Pmem {
				kept += min(round, maxRemade)
			}
			assert.Equal(t, kept, swing(10), "round %d", round)
		}
		f.Rest()
		assert.Equal(t, minFree, swing(10), "after a rest")
	})
}

func TestPoolGivesBackWhatGoesUnused(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.cycle(20)
		f.cycle(20)
		f.TrimUnused()
		require.Equal(t, 20, f.freeFiles())
		f.fill(1)
		f.TrimUnused()
		assert.Equal(t, periodsAhead, f.freeFiles())

		f.fill(20)
		f.Rest()
		assert.Zero(t, f.freeFiles())
		assert.LessOrEqual(t, len(f.pool.mapped), minMapped)
		assert.Zero(t, f.pool.claimed)
	})
}

func TestFullDiskEmptiesThePool(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.cycle(10)
		require.Equal(t, 10, f.cycle(10))
		f.machine.SetFree(f.volume, 0)
		f.advance(5 * small)
		assert.Zero(t, f.freeFiles())
	})
}

func TestLogsShareALimitOnMappings(t *testing.T) {
	first := claimMappings(0, 2*maxSharedMappings)
	assert.Positive(t, first)
	assert.LessOrEqual(t, first, maxSharedMappings)
	assert.Zero(t, claimMappings(0, 5))
	assert.Zero(t, claimMappings(first, 0))
	assert.Equal(t, 5, claimMappings(0, 5))
	assert.Zero(t, claimMappings(5, 0))
}

func TestWriterThatOvertakesPopulatesAPieceAtATime(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.advance(4 * piece)
		assert.Equal(t, f.tail.Size(), f.tail.to.Load())
		if f.volume != crashsim.Pmem {
			return
		}
		f.tail.overtaken = true
		f.tail.to.Store(piece) // as if the goroutine had got no further
		for _, step := range []struct{ end, want int64 }{{small, piece}, {piece + 1, 2 * piece}} {
			populated, err := f.Populate(f.tail, step.end)
			require.NoError(t, err)
			assert.Equal(t, step.want, populated)
		}
	})
}
