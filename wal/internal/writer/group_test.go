package writer

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const delay = 10 * time.Microsecond

func TestBatchesThatComeDuringACommitShareTheNext(t *testing.T) {
	simulate(t, grouped, limits{}, func(t *testing.T, l *stubLog) {
		release := l.hold()
		a, b := l.enqueue(Lead, "a"), l.enqueue(Watch, "b")
		assert.Equal(t, result{last: 5}, l.append(Async, "c", "d"))
		assert.Zero(t, l.published())
		assert.False(t, l.groups.has(6))
		release()
		assert.Equal(t, []result{{last: 2}, {last: 3}}, []result{<-a, <-b})
		assert.Equal(t, [][]string{{"held"}, {"a", "b", "c", "d"}}, l.stub.commits)
		counts, _ := l.Counts()
		assert.Equal(t, [groupBuckets]uint64{0: 1, 2: 1}, counts.Groups)
	})
}

func TestFailedCommitReachesEveryMember(t *testing.T) {
	for name, outcomes := range map[string][]error{"its own": {nil, syscall.EIO}, "the one before": {syscall.EIO}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, grouped, limits{}, func(t *testing.T, l *stubLog) {
				release := l.hold()
				members := []<-chan result{l.enqueue(Lead, "a"), l.enqueue(Lead, "b"), l.enqueue(Watch, "c")}
				release(outcomes...)
				for _, done := range members {
					assertFailed(t, <-done)
				}
				assert.Len(t, l.stub.commits, len(outcomes)-1, "nothing is written after a failure")
				assert.EqualValues(t, len(outcomes)-1, l.published())
			})
		})
	}
}

func TestLoneWriterNeverWaits(t *testing.T) {
	simulate(t, grouped, limits{Delay: delay}, func(t *testing.T, l *stubLog) {
		for range 3 {
			assert.Zero(t, l.wait())
		}
	})
}

func TestLeaderGathersTheWritersOfTheLastCommit(t *testing.T) {
	simulate(t, grouped, limits{Delay: time.Second}, func(t *testing.T, l *stubLog) {
		l.commitGroupOf(3)
		took := elapsed(func() {
			for _, record := range []string{"a", "b"} {
				l.enqueue(Lead, record)
				time.Sleep(delay)
			}
			l.append(Async, "does not count")
			time.Sleep(delay)
			l.append(Lead, "c")
		})
		assert.Equal(t, [][]string{{"a", "b", "does not count", "c"}}, l.stub.commits[2:])
		assert.LessOrEqual(t, took, 3*delay+time.Microsecond, "the wait ends with the last writer")
	})
}

func TestVainWaitIsBounded(t *testing.T) {
	for name, c := range map[string]struct{ delay, commit, want time.Duration }{
		"by half the last commit": {0, 100 * time.Microsecond, 50 * time.Microsecond},
		"on a slow disk":          {0, 10 * time.Millisecond, maxGather},
		"by the given delay":      {5 * time.Millisecond, 0, 5 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, grouped, limits{Delay: c.delay}, func(t *testing.T, l *stubLog) {
				l.stub.latency = c.commit
				l.commitGroupOf(2)
				assert.Equal(t, c.want+c.commit, l.wait())
			})
		})
	}
}

func TestLeaderBacksOffAfterVainWaits(t *testing.T) {
	simulate(t, grouped, limits{Delay: delay}, func(t *testing.T, l *stubLog) {
		// skipped counts the leaders that miss a writer and do not wait, up to the first that does.
		skipped := func() (n int) {
			for l.commitGroupOf(2); l.wait() == 0 && n <= maxBackoff; l.commitGroupOf(2) {
				n++
			}
			return n
		}
		for _, want := range []int{0, 1, 3, 7, 15, 31, 63, maxBackoff, maxBackoff} {
			assert.Equal(t, want, skipped())
		}

		for range maxBackoff {
			l.commitGroupOf(2)
			l.wait()
		}
		for range 6 { // each wait that is rewarded halves the back-off, here to 1
			l.commitGroupOf(2)
			l.enqueue(Lead, "a")
			synctest.Wait()
			l.append(Lead, "b")
		}
		assert.Equal(t, []int{0, 3}, []int{skipped(), skipped()})
	})
}

func TestFlushEndsTheGathering(t *testing.T) {
	simulate(t, grouped, limits{Delay: time.Second}, func(t *testing.T, l *stubLog) {
		l.commitGroupOf(2)
		l.enqueue(Lead, "a")
		assert.LessOrEqual(t, elapsed(func() {
			next, err := l.Flush()
			assert.Equal(t, result{last: 4}, result{next.Index - 1, err})
		}), time.Microsecond)
		assert.EqualValues(t, 4, l.published())
	})
}

func TestCancelledAppendKeepsItsIndex(t *testing.T) {
	simulate(t, grouped, limits{}, func(t *testing.T, l *stubLog) {
		release := l.hold()
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			spinUntil(func() bool { return l.groups.has(2) })
			cancel()
		}()
		assert.Equal(t, result{2, context.Canceled}, l.appendIn(ctx, Watch, "a"))
		release()
		synctest.Wait()
		assert.Equal(t, [][]string{{"held"}, {"a"}}, l.stub.commits)
	})
}

func TestFullGroupTakesNoMore(t *testing.T) {
	simulate(t, grouped, limits{}, func(t *testing.T, l *stubLog) {
		release := l.hold()
		l.append(Async, strings.Repeat("x", maxQueued))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, result{0, context.Canceled}, l.appendIn(ctx, Watch, "refused"))
		go release()
		assert.Equal(t, result{last: 3}, l.append(Lead, "a"))
		assert.Equal(t, [][]string{{"a"}}, l.stub.commits[2:])
	})
}

func TestAwaitQueuedWaitsForItsGroupAndIsExpectedBack(t *testing.T) {
	simulate(t, grouped, limits{}, func(t *testing.T, l *stubLog) {
		release := l.hold()
		l.append(Async, "a")
		l.append(Async, "b")
		l.groups.awaitQueued(t.Context(), 4) // not given out
		seen := make(chan uint64)
		for _, index := range []uint64{2, 3} {
			go func() {
				l.groups.awaitQueued(t.Context(), index)
				seen <- l.published()
			}()
		}
		g := l.groups.latest
		spinUntil(func() bool { return l.groups.want(g, 0) == 2 })
		release()
		assert.Equal(t, []uint64{3, 3}, []uint64{<-seen, <-seen})
		assert.Equal(t, 2, l.groups.expected)
	})
}
