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
	simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
		l.stub.before = func() error {
			if len(l.stub.commits) == 0 {
				go l.append(Lead, "contender")
				spinUntil(func() bool { return l.mu.urgent.Load() > 0 })
			}
			return nil
		}
		l.append(Lead, "first")
		l.append(Lead, "second")
		assert.Equal(t, [][]string{{"first"}, {"contender"}, {"second"}}, l.stub.commits)
	})
}

func TestWritersTakeBoundedSlicesInOrder(t *testing.T) {
	simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
		l.append(Lead, "first")
		l.mu.gate <- struct{}{}
		l.mu.sliceEnd = sliceEnd{}
		l.mu.waiting.Add(1) // a contender that gets no processor
		for _, name := range []string{"a", "b", "c"} {
			go l.append(Lead, name)
			synctest.Wait()
		}
		assert.Len(t, l.stub.commits, 1, "nobody passes a contender once the turn is over")

		<-l.mu.gate
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"first", "a", "b", "c"}, slices.Concat(l.stub.commits...))
	})
}

func TestWriterEndsItsOwnSlice(t *testing.T) {
	for size, turn := range map[int]int{1: sliceCommits, sliceBytes / 4: 4} {
		record := strings.Repeat("a", size)
		simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
			l.mu.waiting.Add(1) // a contender that gets no processor
			l.append(Lead, record)
			l.mu.gate <- struct{}{}
			go func() {
				for range 2 * turn {
					l.append(Lead, record)
				}
			}()
			synctest.Wait()
			assert.Len(t, l.stub.commits, turn)
			<-l.mu.gate
			synctest.Wait()
			assert.Len(t, l.stub.commits, 2*turn+1)
		})
	}
}

func TestOnlyAppendsWaitForSlices(t *testing.T) {
	simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
		l.mu.waiting.Add(1)
		l.mu.gate <- struct{}{}
		assert.NoError(t, l.exclusive(func() error { return nil }))
		l.wake()
		_, err := l.Flush()
		assert.NoError(t, err)
	})
}

func TestWatchLastsAQuantumOrUntilTheWriterPauses(t *testing.T) {
	for _, busy := range []time.Duration{quantum / 2, 3 * quantum} {
		simulate(t, inline, limits{}, func(t *testing.T, l *stubLog) {
			l.mu.Lock()
			time.AfterFunc(busy, l.mu.Unlock)
			took := elapsed(func() { assert.Equal(t, busy < quantum, l.mu.watch()) })
			assert.InDelta(t, min(busy, quantum), took, float64(quantum/4))
			time.Sleep(busy)
		})
	}
}
