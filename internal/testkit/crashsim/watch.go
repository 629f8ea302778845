package crashsim

import (
	"slices"

	"github.com/pmemkit/pmem/internal/sys/simulated"
)

// watcher is what a Machine needs to run someone else's code: it knows who made each write.
// The Machine's lock guards it.
type watcher struct {
	pause      func() // may be nil; called with the Machine unlocked
	goroutines map[uint64]int
	stacks     map[Stack]*Stack // so that the writes from one place share theirs
	latest     *write
}

// write is an entry in a history that states share. It never changes.
type write struct {
	previous  *write
	node      int
	off, end  int64
	data      []byte // nil for a flush
	stack     *Stack
	goroutine int
}

// BootWatched is BootAt for a Machine that holds its users to each call's contract, and notes who makes each write.
// It calls pause, unless that is nil, before and after each call.
func BootWatched(root string, s *State, seed uint64, pause func()) *Machine {
	w := &watcher{pause: pause, goroutines: map[uint64]int{}, stacks: map[Stack]*Stack{}}
	return (&Machine{watcher: w}).boot(root, s, seed)
}

// Strict implements simulated.Machine.
func (m *Machine) Strict() bool { return m.watcher != nil }

// noting reports whether writes are noted. That is slow, and of no use without an Interceptor to take states.
func (m *Machine) noting() bool { return m.watcher != nil && m.intercept != nil }

func (m *Machine) pause() {
	if m.watcher != nil && m.watcher.pause != nil {
		m.watcher.pause()
	}
}

// Goroutine numbers the caller, from 1 in order of appearance. It is valid only inside a watched Machine's Interceptor.
func (c Call) Goroutine() int { return c.machine.watcher.goroutine() }

func (w *watcher) goroutine() int {
	id := simulated.Goroutine()
	if w.goroutines[id] == 0 {
		w.goroutines[id] = len(w.goroutines) + 1
	}
	return w.goroutines[id]
}

// note adds the caller's write or flush to the history.
func (w *watcher) note(n *node, off, length int64, data []byte) {
	if length == 0 {
		return
	}
	stack := Here()
	if w.stacks[stack] == nil {
		shared := stack
		w.stacks[stack] = &shared
	}
	w.latest = &write{w.latest, n.ID, off, off + length, data, w.stacks[stack], w.goroutine()}
}

// willWrite notes the part of p that changes the file, since direct I/O also rewrites the bytes around the caller's.
func (w *watcher) willWrite(n *node, p []byte, off int64) {
	old := make([]byte, len(p))
	n.read(old, off, false)
	first, end := 0, len(p)
	for first < end && p[first] == old[first] {
		first++
	}
	for first < end && p[end-1] == old[end-1] {
		end--
	}
	w.note(n, off+int64(first), int64(end-first), slices.Clone(p[first:end]))
}

// stored notes a store through a mapping.
func (w *watcher) stored(n *node, off, length int64) {
	data := make([]byte, length)
	n.read(data, off, false)
	w.note(n, off, length, data)
}

// Writer is a call that wrote some lost bytes.
type Writer struct {
	Site      string // empty in a goroutine of the library's
	Goroutine int
	// Flushed is set if a plain store wrote them, and the call is the flush that followed it.
	Flushed bool
}

// Writers returns the calls that last wrote the lost bytes, in the order of the bytes. It leaves
// out plain stores, unless they were flushed.
func (f *Failure) Writers() (writers []Writer) {
	const maxWords = 1024 // each takes a walk through the history
	s, words := f.State, 0
	for _, lost := range f.Loss {
		if lost.old == nil {
			continue
		}
		for _, word := range s.changedParts(lost, wordSize) {
			words++
			if words > maxWords {
				return writers
			}
			w := s.lastWrite(word.node, s.changedParts(word, 1)[0].off)
			if w == nil {
				continue
			}
			writer := Writer{w.stack.Site(), w.goroutine, w.data == nil}
			if !slices.Contains(writers, writer) {
				writers = append(writers, writer)
			}
		}
	}
	return writers
}

// lastWrite returns the write that gave a byte its value, or else a flush that took that value, or nil.
func (s *State) lastWrite(id int, off int64) (flush *write) {
	value := s.Nodes[id].Cache[off/pageSize].Data[off%pageSize]
	for w := s.history; w != nil; w = w.previous {
		switch {
		case w.node != id || off < w.off || off >= w.end:
		case w.data == nil:
			if flush == nil && s.awaitsDrain(id, off&^(wordSize-1)) {
				flush = w
			}
		case w.data[off-w.off] == value:
			return w
		default:
			return flush
		}
	}
	return flush
}
