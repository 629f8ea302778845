package writer

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRunningWriterGivesWayToAContender(t *testing.T) {
	simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
		l.sink.before = func() error {
			if len(l.sink.commits) == 0 {
				go l.append(Lead, "contender")
				spinUntil(func() bool { return l.contenders.due.Load() > 0 })
			}
			return nil
		}
		l.append(Lead, "first")
		l.append(Lead, "second")
		assert.Equal(t, [][]string{{"first"}, {"contender"}, {"second"}}, l.sink.commits)
	})
}

func TestCrowdTakesBoundedTurnsInOrder(t *testing.T) {
	simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
		l.append(Lead, "first")
		l.contenders.gate <- struct{}{}
		l.contenders.turnEnd = turnEnd{}
		l.contenders.count.Add(1) // a contender that gets no processor
		for _, name := range []string{"a", "b", "c"} {
			go l.append(Lead, name)
			synctest.Wait()
		}
		assert.Len(t, l.sink.commits, 1, "nobody passes a contender once the turn is over")

		<-l.contenders.gate
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"first", "a", "b", "c"}, slices.Concat(l.sink.commits...))
	})
}

func TestWriterEndsItsOwnTurn(t *testing.T) {
	for size, turn := range map[int]int{1: turnCommits, turnBytes / 4: 4} {
		record := strings.Repeat("a", size)
		simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
			l.contenders.count.Add(1) // a contender that gets no processor
			l.append(Lead, record)
			l.contenders.gate <- struct{}{}
			go func() {
				for range 2 * turn {
					l.append(Lead, record)
				}
			}()
			synctest.Wait()
			assert.Len(t, l.sink.commits, turn)
			<-l.contenders.gate
			synctest.Wait()
			assert.Len(t, l.sink.commits, 2*turn+1)
		})
	}
}

func TestOnlyAppendsWaitForTurns(t *testing.T) {
	simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
		l.contenders.count.Add(1)
		l.contenders.gate <- struct{}{}
		assert.NoError(t, l.Exclusive(func() error { return nil }))
		l.Wake()
		_, err := l.Flush()
		assert.NoError(t, err)
	})
}

func TestWatchLastsAQuantumOrUntilTheWriterPauses(t *testing.T) {
	for _, busy := range []time.Duration{quantum / 2, 3 * quantum} {
		simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
			l.mu.Lock()
			time.AfterFunc(busy, l.mu.Unlock)
			took := elapsed(func() { assert.Equal(t, busy < quantum, l.watch()) })
			assert.InDelta(t, min(busy, quantum), took, float64(quantum/4))
			time.Sleep(busy)
		})
	}
}
