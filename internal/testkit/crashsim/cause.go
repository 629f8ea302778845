package crashsim

import "slices"

// Cause says what the first of the lost bytes still lacked, or is empty if no bytes were lost.
func (f *Failure) Cause() string {
	lost := f.State.ranges(f.Loss)
	switch {
	case len(lost) == 0:
		return ""
	case !f.State.Nodes[lost[0].node].pmem():
		return "had not been synced: on a disk that takes Sync or msync, and a cache flush does nothing"
	case f.State.awaitsDrain(lost[0].node, lost[0].off):
		return "had been flushed, but the goroutine that flushed them had not drained"
	}
	return "had not been flushed or synced since they were stored"
}

// Partial reports whether the check passes if all that is pending is lost. Then the harm is in
// what survived without the lost part.
func (f *Failure) Partial() bool {
	return f.check(f.Moment, f.State.After(f.State.totalLoss())) == nil
}

// awaitsDrain reports whether a flush has taken the latest value of the word at off.
func (s *State) awaitsDrain(id int, off int64) bool {
	n, i := s.Nodes[id], int(off/pageSize)
	word := piece{off: off, end: off + wordSize}
	stored := 0 // the time since which it has had that value
	for _, v := range slices.Backward(n.Pending[i]) {
		if string(word.in(v.Page)) != string(word.in(n.Cache[i])) {
			break
		}
		stored = v.Time
	}
	return slices.ContainsFunc(s.undrained, func(f flush) bool {
		return f.n.ID == id && f.off <= off && off < f.end && f.time >= stored
	})
}
