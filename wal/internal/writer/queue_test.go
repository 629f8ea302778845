package writer

import (
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pmemkit/pmem/wal/internal/store"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pool"
)

func assertRefused(t *testing.T, r result, causes ...error) {
	t.Helper()
	assert.Zero(t, r.last)
	for _, cause := range causes {
		assert.ErrorIs(t, r.err, cause)
	}
}

func assertFailed(t *testing.T, r result) {
	t.Helper()
	assertRefused(t, r, store.ErrFailed, syscall.EIO)
}

func TestConcurrentBatchesAreWholeAndAtTheirIndexes(t *testing.T) {
	const writers, batches = 6, 100
	for _, path := range []bool{grouped, inline} {
		l := newStubLog(t, path, limits{})
		want := make([]string, 2*writers*batches)
		var wg sync.WaitGroup
		for writer := range writers {
			wg.Go(func() {
				var previous uint64
				for i := range batches {
					batch := []string{fmt.Sprint(writer, i, "a"), fmt.Sprint(writer, i, "b")}
					r := l.append([]Mode{Lead, Watch, Async}[writer%3], batch...)
					if assert.NoError(t, r.err) && assert.Greater(t, r.last, previous) {
						copy(want[r.last-2:], batch)
					}
					previous = r.last
				}
			})
		}
		wg.Wait()
		_, err := l.Flush()
		require.NoError(t, err)
		assert.Equal(t, want, slices.Concat(l.stub.commits...))

		size := uint64(len(want)) * uint64(format.RecordSize(8))
		counts, live := l.Counts()
		assert.Equal(t, []uint64{writers * batches, uint64(len(want)), uint64(len(l.stub.commits)), size, size},
			[]uint64{counts.Appends, counts.Records, counts.Commits, counts.Bytes, uint64(live)})
		if path == inline {
			assert.Len(t, l.stub.commits, writers*batches)
		}
	}
}

func TestRefusedBatchTakesNoIndex(t *testing.T) {
	record := strings.Repeat("x", 8)
	onBothPaths(t, limits{RecordSize: len(record), LiveBytes: 2 * format.RecordSize(len(record))}, func(t *testing.T, l *stubLog) {
		assertRefused(t, l.append(Lead, record, record+"x"), ErrTooLarge)
		assertRefused(t, l.append(Lead, record, record, record), ErrTooLarge)
		l.roomErr = pool.RetryableError{Err: syscall.ENOSPC}
		assertRefused(t, l.append(Lead, record), ErrFull, syscall.ENOSPC)
		l.roomErr = pool.RetryableError{Err: syscall.EMFILE}
		assertRefused(t, l.append(Lead, record), syscall.EMFILE)
		l.roomErr = nil
		assert.Equal(t, result{last: 2}, l.append(Lead, record, record))
		assertRefused(t, l.append(Lead, ""), ErrFull)

		truncated := *l.catalog.View().State
		truncated.First = truncated.First.After(format.Header{Length: uint32(len(record))})
		l.catalog.Trim(&truncated)
		assert.Equal(t, result{last: 3}, l.append(Lead, record))

		l.encoder.Next.Index, l.encoder.Next.Logical = math.MaxUint64, truncated.First.Logical
		assertRefused(t, l.append(Lead, record), ErrTooLarge)
	})
}

func TestFailureIsFinal(t *testing.T) {
	for name, set := range map[string]func(*stubLog, error){
		"Commit":   func(l *stubLog, err error) { l.stub.before = func() error { return err } },
		"Publish":  func(l *stubLog, err error) { l.publishErr = err },
		"MakeRoom": func(l *stubLog, err error) { l.roomErr = err },
	} {
		t.Run(name, func(t *testing.T) {
			onBothPaths(t, limits{}, func(t *testing.T, l *stubLog) {
				set(l, syscall.EIO)
				assertFailed(t, l.append(Lead, "a"))
				set(l, nil)
				assertFailed(t, l.append(Async, "b"))
				assert.Zero(t, l.published())
				_, err := l.Flush()
				assertFailed(t, result{err: err})
				assertFailed(t, result{err: l.exclusive(func() error { return nil })})
				assertFailed(t, result{err: l.close(func(failed bool) error {
					assert.True(t, failed)
					return nil
				})})
			})
		})
	}
}

func TestSlowStepsFollowAllThatIsQueued(t *testing.T) {
	simulate(t, grouped, limits{}, func(t *testing.T, l *stubLog) {
		l.stub.before = func() error { time.Sleep(time.Millisecond); return nil }
		l.append(Async, "a")
		l.revoked = true // the stub's MakeRoom checks that "a" is published
		l.append(Async, "b")
		assert.Equal(t, fs.ErrInvalid, l.exclusive(func() error {
			assert.EqualValues(t, 2, l.published())
			assert.False(t, l.groups.has(2), "the change may cut it off")
			return fs.ErrInvalid
		}))
		l.append(Async, "c")
		assertFailed(t, result{err: l.close(func(failed bool) error {
			assert.False(t, failed)
			assert.EqualValues(t, 3, l.published())
			return syscall.EIO
		})})
		assertRefused(t, l.append(Lead, "d"), store.ErrClosed, fs.ErrClosed)
	})
}
