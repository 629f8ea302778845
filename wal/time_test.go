package wal_test

import (
	"archive/zip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// steppedClock is the bubble's clock, moved by hand.
type steppedClock struct{ offset atomic.Int64 }

func (c *steppedClock) now() time.Time       { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *steppedClock) step(d time.Duration) { c.offset.Add(int64(d)) }

// appendEvery appends n records, a period apart, and returns when each was appended.
func appendEvery(t *testing.T, log *wal.Log, n int, period time.Duration) (times []time.Time) {
	for i := range n {
		times = append(times, time.Now())
		_, err := log.Append(pattern("timed", []int{10, 5000, 300_000}[i%7/3]))
		require.NoError(t, err)
		time.Sleep(period)
	}
	return times
}

func assertTimes(t *testing.T, log *wal.Log, times []time.Time, lost uint64) {
	t.Helper()
	for i, want := range times {
		index := uint64(i + 1)
		got, err := log.TimeOf(index)
		if index == lost {
			assert.ErrorIs(t, err, wal.ErrGap)
			continue
		}
		require.NoError(t, err)
		assert.WithinDuration(t, want, got, time.Second)
		from, err := log.IndexAt(want)
		require.NoError(t, err)
		require.LessOrEqual(t, from, index)
		assert.WithinDuration(t, want, times[from-1], time.Second)
	}
}

func TestTimesSurviveBackupAndSalvage(t *testing.T) {
	dir, copied := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "copy")
	synctest.Test(t, func(t *testing.T) {
		log := openLog(t, dir, wal.Options{SegmentSize: 1 << 20})
		assert.Zero(t, log.Stats().Oldest)
		times := append(appendEvery(t, log, 30, 70*time.Millisecond), appendEvery(t, log, 10, 13*time.Hour)...)
		assertTimes(t, log, times, 0)
		assert.WithinDuration(t, times[0], log.Stats().Oldest, time.Second)
		end, err := log.IndexAt(time.Now())
		require.NoError(t, err)
		assert.EqualValues(t, 41, end)
		_, err = log.TimeOf(41)
		assert.ErrorIs(t, err, wal.ErrNotFound)

		require.NoError(t, log.Backup(t.Context(), copied, nil))
		assertTimes(t, openLog(t, copied, wal.Options{ReadOnly: true}), times, 0)

		first := log.Segments()[0].Path
		require.NoError(t, log.Close())
		data, err := os.ReadFile(first)
		require.NoError(t, err)
		data[4096+wal.RecordSize(10)+40] ^= 1
		require.NoError(t, os.WriteFile(first, data, 0o600))
		require.NoError(t, os.Remove(filepath.Join(dir, wal.ControlFile)))
		report, err := wal.Salvage(t.Context(), dir, nil, nil)
		require.NoError(t, err)
		require.Len(t, report.Lost, 1)
		assertTimes(t, openLog(t, dir, wal.Options{}), times, report.Lost[0].First)
	})
}

func TestMaxAgeIsNeverEarlyAndLittleLate(t *testing.T) {
	for _, age := range []time.Duration{time.Second, time.Minute, 24 * time.Hour} {
		dir := testenv.MemDir(t)
		synctest.Test(t, func(t *testing.T) {
			log := openLog(t, dir, wal.Options{MaxAge: age})
			late, period := max(age/10, 2*time.Second), age/7
			var times []time.Time
			for step := range 60 {
				if step%30 < 5 { // and idle in between
					times = append(times, appendEvery(t, log, 1, 0)...)
				}
				if step == 33 {
					require.NoError(t, log.Close())
					log = openLog(t, dir, wal.Options{MaxAge: age})
				}
				time.Sleep(period)
				synctest.Wait()
				first, _ := log.Bounds()
				for i, at := range times {
					if dropped := uint64(i+1) < first; dropped {
						require.GreaterOrEqual(t, time.Since(at), age)
					} else {
						require.LessOrEqual(t, time.Since(at), age+late)
					}
				}
			}
			assert.EqualValues(t, 11, log.Stats().First)
			assert.EqualValues(t, 5, log.Stats().Dropped)
		})
	}
}

func TestStepsOfTheClockDropNothingEarlyAndReorderNothing(t *testing.T) {
	for _, step := range []time.Duration{-48 * time.Hour, -10 * time.Minute, 10 * time.Minute, 48 * time.Hour} {
		dir := testenv.MemDir(t)
		synctest.Test(t, func(t *testing.T) {
			var clock steppedClock
			options := wal.Options{MaxAge: time.Hour}.WithWallClock(clock.now)
			log := openLog(t, dir, options)
			times := appendEvery(t, log, 3, 5*time.Minute)
			clock.step(step)
			times = append(times, appendEvery(t, log, 3, 5*time.Minute)...)
			var last time.Time
			for index := range uint64(6) {
				at, err := log.TimeOf(index + 1)
				require.NoError(t, err)
				assert.False(t, at.Before(last))
				last = at
			}
			for first := uint64(1); first <= 6; first, _ = log.Bounds() {
				require.LessOrEqual(t, time.Since(times[first-1]), 66*time.Minute+max(-step, 0))
				if first > 1 {
					require.GreaterOrEqual(t, time.Since(times[first-2]), time.Hour)
				}
				time.Sleep(time.Minute)
			}
			require.GreaterOrEqual(t, time.Since(times[5]), time.Hour)
		})
	}
}

func TestTimesDoNotFallAcrossARestart(t *testing.T) {
	var clock steppedClock
	dir, options := testenv.MemDir(t), wal.Options{}.WithWallClock(clock.now)
	var times []time.Time
	for _, step := range []time.Duration{0, time.Hour, -3 * time.Hour} {
		clock.step(step)
		log := openLog(t, dir, options)
		index, err := log.Append(nil)
		require.NoError(t, err)
		at, err := log.TimeOf(index)
		require.NoError(t, err)
		times = append(times, at)
		require.NoError(t, log.Close())
	}
	assert.WithinDuration(t, times[0].Add(time.Hour), times[1], time.Minute)
	assert.Equal(t, times[1], times[2])
}

func TestOlderRecordsCountAsAppendedAtTheUpgrade(t *testing.T) {
	archive, err := zip.OpenReader("testdata/v2/log.zip")
	require.NoError(t, err)
	defer archive.Close()
	dir, copied := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "copy")
	require.NoError(t, os.CopyFS(dir, archive))
	synctest.Test(t, func(t *testing.T) {
		upgrade, options := time.Now(), wal.Options{MaxAge: 24 * time.Hour}
		require.NoError(t, openLog(t, dir, options).Close())
		time.Sleep(10 * time.Hour)
		log := openLog(t, dir, options)
		appendEvery(t, log, 1, time.Hour)
		require.NoError(t, log.Backup(t.Context(), copied, nil))
		for _, log := range []*wal.Log{log, openLog(t, copied, wal.Options{})} {
			assert.WithinDuration(t, upgrade, log.Stats().Oldest, time.Second)
			at, err := log.TimeOf(1 << 40)
			require.NoError(t, err)
			assert.WithinDuration(t, upgrade, at, time.Second)
			for since, want := range map[time.Duration]uint64{0: 20, time.Hour: v2Next} {
				index, err := log.IndexAt(upgrade.Add(since))
				require.NoError(t, err)
				assert.Equal(t, want, index)
			}
		}
		time.Sleep(13*time.Hour - time.Second)
		assert.EqualValues(t, v2First, log.Stats().First)
		time.Sleep(3 * time.Hour)
		assert.Equal(t, uint64(v2Next), log.Stats().First)
		assert.EqualValues(t, 30+200+131+10, log.Stats().Dropped, "gaps do not count")
	})
}

func TestWrongClockAtCreationDoesNotLast(t *testing.T) {
	var clock steppedClock
	dir := testenv.MemDir(t)
	clock.step(365 * 24 * time.Hour)
	require.NoError(t, openLog(t, dir, wal.Options{}.WithWallClock(clock.now)).Close())
	log := openLog(t, dir, wal.Options{})
	times := appendEvery(t, log, 1, 0)
	assert.WithinDuration(t, times[0], log.Stats().Oldest, time.Hour)
}
