package commit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRunningWriterGivesWayToAContender(t *testing.T) {
	simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
		l.sink.before = func() error {
			if len(l.sink.commits) == 0 {
				go l.append(Lead, "contender")
				spinUntil(l.contenders.due.Load)
			}
			return nil
		}
		l.append(Lead, "first")
		l.append(Lead, "second")
		assert.Equal(t, [][]string{{"first"}, {"contender"}, {"second"}}, l.sink.commits)
	})
}

func TestOnlyACrowdWaitsForTurns(t *testing.T) {
	simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
		l.contenders.due.Store(true) // so that the append contends
		assert.Zero(t, l.wait())
		l.contenders.due.Store(true)
		l.contenders.count.Add(1)
		assert.Positive(t, l.wait())
	})
}

func TestTurnLastsAQuantumOrUntilTheWriterStops(t *testing.T) {
	for _, busy := range []time.Duration{0, quantum / 2, 3 * quantum} {
		simulate(t, ungrouped, Limits{}, func(t *testing.T, l *stubLog) {
			turn := make(chan time.Duration)
			go func() { turn <- elapsed(l.letRun) }()
			for start := time.Now(); time.Since(start) < busy; yield() {
				l.append(Lead, "a")
			}
			took := <-turn
			assert.GreaterOrEqual(t, took, min(busy, quantum))
			assert.LessOrEqual(t, took, min(busy+quantum/4, quantum))
		})
	}
}
