package writer

import (
	"slices"
	"syscall"
	"testing"

	"github.com/pmemkit/pmem/wal/internal/pool"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// minFree is how many free files any log keeps.
const minFree = 2

func TestNextSegmentIsPreparedWhenTheTailIsHalfFull(t *testing.T) {
	onBothMedia(t, 4*small, func(t *testing.T, f *fixture) {
		f.assertFiles(sizes{}, 0)
		f.append(third / 2)
		f.append(third / 2)
		f.assertFiles(sizes{1: small}, 0)
		f.append(third / 2)
		f.assertFiles(sizes{1: small, 2: 2 * small}, 0)
		assert.EqualValues(t, 3*small, f.DiskBytes())
		assert.Equal(t, f.end(), f.control.State().Checkpoint)

		spare := f.header(f.machine, 2)
		f.appendUpTo(4)
		assert.Equal(t, spare, f.header(f.machine, 2), "the spare is used as it is")
		f.assertFiles(sizes{1: small, 2: 2 * small, 3: 4 * small, 4: 4 * small}, 0)
	})
}

func TestRotationSealsTheTailDurablyAndPublishesTheNext(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.append(third)
		f.append(third)
		seal := f.end()
		f.must(f.makeRoom(third))
		assert.Equal(t, seal.NextSegment(), f.end())
		published, _ := format.ParseEnds((*[2 * format.Line]byte)(f.read(f.machine, format.LockName, 2*format.Line)))
		assert.Equal(t, format.End{Durable: f.end(), Epoch: 1}, published)
		assert.NotNil(t, f.catalog.SealedIndex(f.catalog.View(), 1))

		for seed := range uint64(8) {
			rebooted := crashsim.Boot(f.machine.Kill().PowerLoss(seed), seed)
			defer rebooted.Unmount()
			b := f.read(rebooted, f.control.State().Log.SegmentName(1), small)
			h, ok := f.header(rebooted, 1).Salt.ParseHeader(b[seal.Offset:], seal.Offset)
			require.True(t, ok && h.Flags == format.Seal, "no seal after power loss %d", seed)
		}
		f.append(third)
		f.assertHolds(1, 4)
	})
}

func TestOversizeBatchGetsASegmentMadeToFit(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.append(2 * third)
		f.assertFiles(sizes{1: small, 2: small}, 0)
		assert.EqualValues(t, 2, f.append(3*small).Segment, "it replaces the spare")
		f.append(third)
		f.assertFiles(sizes{1: small, 2: format.SegmentSizeFor(format.RecordSize(3 * small)), 3: small}, 0)
		f.assertHolds(1, 4)

		f.must(f.TruncateFront(f.end(), f.end(), func(state *format.Control) { state.PriorEpoch = 1 }))
		f.assertFiles(sizes{3: small}, 1) // only a file of the usual size is kept
	})
}

func TestTruncateFrontFreesSegmentsForRecycling(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		first := f.appendUpTo(6)
		var salts []format.Salt
		for sequence := range uint64(5) {
			salts = append(salts, f.header(f.machine, sequence+1).Salt)
		}
		f.must(f.TruncateFront(first, f.end(), func(state *format.Control) { state.PriorEpoch = 7 }))
		state := f.control.State()
		assert.Equal(t, first, state.First)
		assert.EqualValues(t, 7, state.PriorEpoch)
		f.assertFiles(sizes{6: small}, minFree)
		assert.EqualValues(t, (1+minFree)*small, f.DiskBytes())

		f.fail(crashsim.OpCreate)
		f.appendUpTo(8)
		f.assertFiles(sizes{6: small, 7: small, 8: small}, minFree-2)
		assert.NotContains(t, salts, f.header(f.machine, 7).Salt, "a new salt voids the old records")
		f.assertHolds(first.Index, f.end().Index)
	})
}

func TestTruncateBackGoesOnFromTheCutInANewEpoch(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.append(third)
		cut := f.append(third)
		f.appendUpTo(2)
		f.append(third)
		f.must(f.tail.truncateBack(format.Cut{End: cut}, cut.Index))
		assert.Equal(t, cut, f.control.State().Checkpoint)
		assert.True(t, format.Earlier(1, f.tail.encoder.Epoch))
		assert.Equal(t, f.control.State().Epoch, f.tail.encoder.Epoch)
		f.assertFiles(sizes{1: small}, 2)
		f.assertHolds(1, 2)

		assert.Equal(t, cut, f.append(100))
		f.appendUpTo(3)
		f.assertHolds(1, f.end().Index)
	})
}

func TestResetGivesUpEverySegment(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.appendUpTo(2)
		f.must(f.tail.reset(100, nil))
		assert.Equal(t, f.tail.encoder.Epoch, f.control.State().ResetEpoch)
		f.assertFiles(sizes{}, 2)
		f.assertHolds(100, 100)
		f.append(third)
		f.assertFiles(sizes{3: small}, 1)
		f.assertHolds(100, 101)
	})
}

func TestCloseLeavesOnlyTheLiveSegments(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.must(f.TruncateFront(f.appendUpTo(3), f.end(), func(state *format.Control) { state.PriorEpoch = 1 }))
		f.append(third)
		f.append(8)
		f.assertFiles(sizes{3: small, 4: small}, 1)
		f.must(f.close())
		state := f.control.State()
		assert.True(t, state.Clean)
		assert.Equal(t, f.end(), state.Checkpoint)
		f.assertFiles(sizes{3: small}, 0)
	})
}

func TestAbandonLeavesTheControlFileAlone(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.append(2 * third)
		state := f.control.State()
		f.must(f.tail.close())
		assert.Same(t, state, f.control.State())
		f.assertFiles(sizes{1: small, 2: small}, 0)
	})
}

func TestFullDiskIsRetryable(t *testing.T) {
	onBothMedia(t, 4*small, func(t *testing.T, f *fixture) {
		f.append(third)
		f.machine.SetFree(f.volume, 0)
		f.append(third)
		err := f.makeRoom(third)
		assert.ErrorIs(t, err, syscall.ENOSPC)
		assert.True(t, pool.IsRetryable(err))
		f.assertFiles(sizes{1: small}, 0)

		f.machine.SetFree(f.volume, small)
		f.append(third)
		f.assertFiles(sizes{1: small, 2: small}, 0) // a smaller segment is better than none
		f.assertHolds(1, 4)
	})
}

func TestEmptyLogOnAFullDiskReusesItsOwnRoom(t *testing.T) {
	onBothMedia(t, small, func(_ *testing.T, f *fixture) {
		f.append(third)
		f.machine.SetFree(f.volume, 0)
		f.append(third)
		f.must(f.TruncateFront(f.end(), f.end(), func(state *format.Control) { state.PriorEpoch = 1 }))
		f.append(third)
		f.assertFiles(sizes{2: small}, 0)
		f.assertHolds(3, 4)
	})
}

func TestFailedPreparationIsFinal(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		f.append(third)
		f.fail(crashsim.OpSyncDir)
		f.append(third)
		f.machine.Intercept(nil)
		err := f.makeRoom(third)
		assert.ErrorIs(t, err, syscall.EIO)
		assert.False(t, pool.IsRetryable(err))
		f.assertFiles(sizes{1: small}, 0)
	})
}

func TestRangeHasNoHoleAfterPowerLoss(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		var states []*crashsim.State
		f.machine.Intercept(func(c crashsim.Call) crashsim.Outcome {
			if c.Op.Barrier() {
				states = append(states, c.Kill())
			}
			return crashsim.Proceed
		})
		first := f.appendUpTo(2)
		f.must(f.TruncateFront(first, f.end(), func(state *format.Control) { state.PriorEpoch = 1 }))
		f.appendUpTo(3)
		f.must(f.tail.truncateBack(format.Cut{End: first}, first.Index))
		f.append(4 * small)
		f.must(f.tail.reset(100, nil))
		f.append(2 * third)
		f.must(f.close())
		f.machine.Intercept(nil)

		require.NotEmpty(t, states)
		for seed, killed := range slices.Repeat(states, 4) {
			rebooted := crashsim.Boot(killed.PowerLoss(uint64(seed)), 1)
			var latest format.Control
			for slot := range slices.Chunk(f.read(rebooted, format.ControlName, format.ControlSize), format.SlotBlock) {
				if state, err := format.ParseControl(slot); err == nil && state.Generation > latest.Generation {
					latest = *state
				}
			}
			for sequence := latest.First.Segment; sequence <= latest.LastSegment; sequence++ {
				require.Equal(t, sequence, f.header(rebooted, sequence).Sequence)
			}
			rebooted.Unmount()
		}
	})
}

func TestRoomEndsWhereThePopulatedPagesDo(t *testing.T) {
	onBothMedia(t, small, func(t *testing.T, f *fixture) {
		const large = 2 << 20
		f.must(f.makeRoom(large))
		limit, err := f.tail.makeRoom(third)
		require.NoError(t, err)
		populated, err := f.Populate(f.tail.file, 0)
		require.NoError(t, err)
		assert.Equal(t, min(populated-format.Line, format.Limit(f.tail.file.Header.Size)), limit)
	})
}
