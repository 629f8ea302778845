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

// checkFiles follows a group's sync, so a deletion that came before it is noticed before the group is
// acknowledged. The full check, which also finds files that were moved, takes several system calls.
func (c *groupCommitter) checkFiles(now time.Duration) error {
	if now-c.checked < checkInterval && (c.packs && c.medium.MaxInline() > 0 || c.medium.Linked()) {
		return nil
	}
	c.checked = now
	return c.space.check()
}

// makeRoomChecked is the space's makeRoom that leaves a recent check behind. An inline commit cannot afford to read
// the clock, so a timer revokes the room, which sends the next one here. It fires once, and an idle log has none.
func (q *queue) makeRoomChecked(size int64) (limit int64, err error) {
	if q.maxInline == 0 {
		return q.space.makeRoom(size)
	}
	q.stopCheckTimer()
	defer q.startCheckTimer()
	start := time.Now()
	limit, err = q.space.makeRoom(size)
	if err == nil && time.Since(start) > checkLife {
		err = q.space.check()
	}
	return limit, err
}

// startCheckTimer and stopCheckTimer are for a slow step.
func (q *queue) startCheckTimer() {
	if q.checkTimer != nil {
		q.checkTimer.Reset(checkInterval)
		return
	}
	q.checkTimer = time.AfterFunc(checkInterval, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.revoked = true
	})
}

func (q *queue) stopCheckTimer() {
	if q.checkTimer != nil {
		q.checkTimer.Stop()
	}
}
