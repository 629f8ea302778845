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
	// turnBytes is how much each of a crowd delivers before the next, or the writer, has its turn. All may wake at
	// once, so the first turn after that is short.
	turnBytes, firstTurnBytes = 2 << 20, 8 << 10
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
	it.turnLeft = turnBytes
	if r := it.reader; int(r.followers.Load()) > 2*runtime.GOMAXPROCS(0) {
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
