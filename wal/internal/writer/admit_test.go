package writer

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// start begins an append, and returns once it has ended or waits.
func (l *stubLog) start(ctx context.Context, mode Mode, record string) <-chan result {
	done := make(chan result, 1)
	go func() { done <- l.appendIn(ctx, mode, record) }()
	synctest.Wait()
	return done
}

func TestAppendThatDoesNotWaitForRoomIsRefusedWhereverItIsInTheWaitList(t *testing.T) {
	onBothPaths(t, limits{LiveBytes: format.RecordSize(1)}, func(t *testing.T, l *stubLog) {
		l.append(Lead, "a")
		var impatient <-chan result
		assert.NoError(t, l.exclusive(func() error {
			l.start(t.Context(), Watch, "b")
			impatient = l.start(t.Context(), Lead, "c")
			l.start(t.Context(), Watch, "d")
			// The head finds the log full, and a truncation takes that back before the others have looked.
			l.mu.Lock()
			l.waiters.announceFull(ErrFull, l.floor())
			l.waiters.keepPlace(l.waiters.tail)
			l.waiters.full = nil
			l.mu.Unlock()
			synctest.Wait()
			return nil
		}))
		synctest.Wait()
		if assert.Len(t, impatient, 1) {
			assertRefused(t, <-impatient, ErrFull)
		}
	})
}

func TestCancelledAppendHandsItsPlaceToTheNext(t *testing.T) {
	onBothPaths(t, limits{LiveBytes: 2 * format.RecordSize(1)}, func(t *testing.T, l *stubLog) {
		l.append(Lead, "a")
		ctx, cancel := context.WithCancel(t.Context())
		large := l.start(ctx, Watch, strings.Repeat("x", 16))
		small := l.start(t.Context(), Watch, "b")
		assert.Empty(t, small, "it fits, but came later")
		cancel()
		assertRefused(t, <-large, context.Canceled)
		assert.Equal(t, result{last: 2}, <-small)
	})
}

// A buffer makes room for a batch that bypasses it, which is more than it can give to small ones without waiting.
func TestRoomThatWasMadeForACancelledGroupIsNotUsedByInlineBatches(t *testing.T) {
	simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
		l.maxInline = format.RecordSize(1)
		var asked []int64
		stall := make(chan struct{})
		l.beforeRoom = func(size int64) {
			<-stall
			asked = append(asked, size)
		}
		ctx, cancel := context.WithCancel(t.Context())
		large := l.start(ctx, Watch, strings.Repeat("x", 16))
		cancel()
		assertRefused(t, <-large, context.Canceled)
		close(stall)
		synctest.Wait()
		assert.Equal(t, result{last: 1}, l.append(Lead, "a"))
		assert.Equal(t, []int64{format.RecordSize(16), format.RecordSize(1)}, asked)
	})
}
