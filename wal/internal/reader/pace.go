package reader

import (
	"runtime"
	"time"
)

// A follower of a log that takes millions of appends a second must keep out of the writer's way.
const (
	// linger is how long one that is close behind lets records gather. Tests' clocks stand still, so turns bound it too.
	linger, lingerTurns = 20 * time.Microsecond, 200
	// closeBehind is in records.
	closeBehind = 64
	// calmAfter is how many waits for records show that the writer is no longer that busy.
	calmAfter = 8
	// roundBytes is how much a crowd delivers while each has one turn, which is about ten milliseconds' worth.
	roundBytes = 32 << 20
	// firstTurnBytes is the shortest turn, and the one after a wait, from which all may wake at once.
	firstTurnBytes = 8 << 10
	// recordCost is what a record counts for there, beside its bytes.
	recordCost = 64
)

// lookAtEnd lingers if the writer has appended while the last records were delivered.
func (it *iterator) lookAtEnd() {
	caughtUp := it.follows && it.reader.Inline && it.next == it.end
	it.end = it.view.End().Index
	if !caughtUp || it.end <= it.next {
		return
	}
	if it.end-it.next >= closeBehind {
		it.hurried = calmAfter
		return
	}
	if it.waits > 0 {
		return
	}
	for turn, start := 0, time.Now(); turn < lingerTurns && time.Since(start) < linger; turn++ {
		runtime.Gosched()
	}
	it.end = it.view.End().Index
	if it.end-it.next >= closeBehind/2 {
		it.hurried = calmAfter
	}
}

// share keeps the writer's wait for a processor short, where the scheduler would give each of a crowd ten milliseconds.
// The turnstile leaves just one of them in the run queue.
func (it *iterator) share(length int) {
	it.turnLeft -= length + recordCost
	if it.turnLeft > 0 {
		return
	}
	r := it.reader
	followers := int(r.followers.Load())
	it.turnLeft = max(roundBytes/followers, firstTurnBytes)
	if followers > 2*runtime.GOMAXPROCS(0) {
		r.turnstile.Lock()
		runtime.Gosched()
		r.turnstile.Unlock()
	}
}

// noteReader asks for commits to be cached, unless that would cost the writer more than it saves the follower.
func (it *iterator) noteReader(behind uint64, length int) {
	if it.hurried == 0 {
		it.reader.Cache.NoteReader(behind, length)
	}
}
