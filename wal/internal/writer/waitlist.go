package writer

import "github.com/pmemkit/pmem/wal/internal/format"

// waiter is an append that cannot be admitted yet. It is on its caller's goroutine, and nothing outlives the call.
type waiter struct {
	prev, next *waiter
	wake       chan struct{}
	mode       Mode
	keepsPlace bool  // no later append may pass it
	madeRoom   bool  // it has asked for a makeRoom
	spent      bool  // there was nothing to drop for it
	roomErr    error // why no room could be made for it
	refused    error // why an earlier append waits for room, as this one does not

	roomState *format.Control // the log's when its latest makeRoom began
}

func (w *waiter) signal() {
	if w != nil {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

func (w *waiter) clearSignal() {
	select {
	case <-w.wake:
	default:
	}
}

// waitList is the waiters in the order in which they came. The queue's lock guards it.
type waitList struct {
	head, tail *waiter
	keeping    int // how many keep their place
	// full is why the head waits for room, while the log's first logical offset is fullFloor.
	full      error
	fullFloor uint64
}

func (l *waitList) join(mode Mode) *waiter {
	w := &waiter{prev: l.tail, mode: mode, wake: make(chan struct{}, 1)}
	l.tail = w
	if w.prev == nil {
		l.head = w
	} else {
		w.prev.next = w
	}
	return w
}

func (l *waitList) leave(w *waiter) {
	if w.keepsPlace {
		l.keeping--
	}
	if w.next == nil {
		l.tail = w.prev
	} else {
		w.next.prev = w.prev
	}
	if w.prev != nil {
		w.prev.next = w.next
		return
	}
	l.head, l.full = w.next, nil
	l.head.signal()
}

func (l *waitList) keepPlace(w *waiter) {
	if !w.keepsPlace {
		w.keepsPlace = true
		l.keeping++
	}
}

// holdBack has w keep its place behind a head that waits for room, or give up if it does not wait for room.
func (l *waitList) holdBack(w *waiter) {
	l.keepPlace(w)
	if w.mode != Watch {
		w.refused = l.full
		w.signal()
	}
}

// announceFull holds back the appends behind the head.
func (l *waitList) announceFull(err error, floor uint64) {
	l.full, l.fullFloor = err, floor
	l.keepPlace(l.head)
	// Only those at the end can have come since the last time.
	for w := l.tail; !w.keepsPlace; w = w.prev {
		l.holdBack(w)
	}
}
