package writer

import "time"

// No append is acknowledged more than 250 ms after the log's files were last found in place. The two durations below
// leave the rest of that for a timer that fires late.
const (
	// checkInterval is how long appends go on between two checks.
	checkInterval = 200 * time.Millisecond
	// checkLife is how long a slow step may take before the check that it began with is made again.
	checkLife = 10 * time.Millisecond
)

// checkAfterGroup follows a group's sync, so a deletion that came before it is noticed before the group is
// acknowledged. The full check, which also finds files that were moved, takes several system calls.
func (q *Queue) checkAfterGroup(now time.Time) error {
	if now.Sub(q.groups.checked) < checkInterval && q.env.Sink.Linked() {
		return nil
	}
	q.groups.checked = now
	return q.env.Check()
}

// makeRoomChecked is Env.MakeRoom that leaves a recent check behind. An ungrouped commit cannot afford to read the
// clock, so a timer takes the room back, which sends the next one here. It fires once, and an idle log has none.
func (q *Queue) makeRoomChecked(size int64) error {
	if q.maxUngrouped == 0 {
		return q.env.MakeRoom(size)
	}
	q.stopCheckTimer()
	defer q.startCheckTimer()
	start := time.Now()
	err := q.env.MakeRoom(size)
	if err == nil && time.Since(start) > checkLife {
		return q.env.Check()
	}
	return err
}

// startCheckTimer and stopCheckTimer are for a slow step.
func (q *Queue) startCheckTimer() {
	if q.checkTimer != nil {
		q.checkTimer.Reset(checkInterval)
		return
	}
	q.checkTimer = time.AfterFunc(checkInterval, func() {
		q.seize()
		defer q.mu.Unlock()
		q.revokeRoom()
	})
}

func (q *Queue) stopCheckTimer() {
	if q.checkTimer != nil {
		q.checkTimer.Stop()
	}
}
