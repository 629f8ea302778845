package enginetest

import (
	"errors"
	"fmt"
)

// ErrLost is matched by the error of a worker that found less than had been acknowledged.
var ErrLost = errors.New("acknowledged writes are lost")

// Ledger keeps account of one engine's workers.
type Ledger struct {
	Name string
	// Found and Acked count the lines of each kind.
	Found, Acked int
	counts       [Writers]int
}

// Enter takes a worker's line, and reports whether it was a finding or an acknowledgement of this engine's.
// A line that a crash has cut short only says less.
func (l *Ledger) Enter(line string) (known bool, err error) {
	var name, event string
	var writer, count int
	if _, err := fmt.Sscan(line, &name, &event, &writer, &count); err != nil || name != l.Name || writer < 0 || writer >= Writers {
		return false, nil
	}
	switch had := l.counts[writer]; {
	case event == "acked":
		l.Acked++
	case event != "found":
		return false, nil
	case count < had:
		return true, fmt.Errorf("%s: %w: writer %d had made %d, and %d are found", name, ErrLost, writer, had, count)
	default:
		l.Found++
	}
	l.counts[writer] = max(l.counts[writer], count)
	return true, nil
}
