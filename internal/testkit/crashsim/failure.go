package crashsim

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// The limits of Shrink.
const (
	maxShrinkChecks = 400
	maxShrinkPieces = 1 << 16
)

// Failure is a state that did not pass its check.
type Failure struct {
	Moment
	Loss Loss
	Err  error

	check   func(Moment, *State) error
	moments []Moment // all that were being searched
}

// Rewind moves to an earlier moment that fails too, if bisection finds one. A sample is not searched
// in order of time, so a failure may be found long after its cause.
func (f *Failure) Rewind() {
	moments := slices.SortedFunc(slices.Values(f.moments), byTime)
	end, _ := slices.BinarySearchFunc(moments, f.Moment, byTime)
	for start := 0; start < end; {
		middle := (start + end) / 2
		at := moments[middle]
		loss := at.State.totalLoss()
		if err := f.check(at, at.State.After(loss)); err != nil {
			f.Moment, f.Loss, f.Err, end = at, loss, err, middle
		} else {
			start = middle + 1
		}
	}
}

// Shrink reduces the Loss by delta debugging, from pages down to words, to as little as still fails.
func (f *Failure) Shrink() {
	checks := 0
	stillFails := func(loss Loss) bool {
		checks++
		err := f.check(f.Moment, f.State.After(loss))
		if err != nil {
			f.Loss, f.Err = loss, err
		}
		return err != nil
	}
	if len(f.Loss) == 0 || stillFails(nil) {
		return
	}
	for _, grain := range []int64{pageSize, sectorSize, lineSize, wordSize} {
		pieces, ok := f.State.split(f.Loss, grain, maxShrinkPieces)
		if !ok {
			return
		}
		f.Loss = pieces
		for n := len(f.Loss); n > 1; {
			n = (n + 1) / 2
			// From the back, so that of equal causes the first in a file stays.
			for end := len(f.Loss); end > 0 && checks < maxShrinkChecks; end -= n {
				if rest := slices.Concat(f.Loss[:max(0, end-n)], f.Loss[end:]); len(rest) > 0 {
					stillFails(rest)
				}
			}
		}
	}
}

// Lost says what had not reached the medium, with a line for each name, size or range of bytes.
func (f *Failure) Lost() (lines []string) {
	s, paths := f.State, f.State.paths()
	for _, p := range f.Loss {
		if p.change != 0 {
			at := slices.IndexFunc(s.Changes, func(c change) bool { return c.ID == p.change })
			lines = append(lines, s.Changes[at].describe(paths[s.Changes[at].Dir]))
		} else if p.old == nil {
			lines = append(lines, fmt.Sprintf("%s: its size of %d bytes, which went back to %d", Describe(paths[p.node]), s.Nodes[p.node].Size, p.size))
		}
	}
	for _, p := range s.ranges(f.Loss) {
		lines = append(lines, p.describe(paths))
	}
	for _, p := range s.ranges(s.abandoned()) {
		lines = append(lines, p.describe(paths)+", which a failed sync dropped for good")
	}
	return lines
}

// abandoned returns the pages that a failed sync left clean, though the disk never got them.
func (s *State) abandoned() (loss Loss) {
	for _, n := range s.nodesInOrder() {
		for i, durable := range n.Durable {
			if n.Pending[i] == nil && durable != n.Cache[i] {
				loss = append(loss, pagePiece(n, i, durable))
			}
		}
	}
	return loss
}

// ranges trims the lost bytes to the words that differ, and joins neighbours.
func (s *State) ranges(loss Loss) (joined Loss) {
	for _, p := range loss {
		if p.old == nil {
			continue
		}
		words := s.changedParts(p, wordSize)
		if len(words) == 0 {
			continue
		}
		p.off, p.end = words[0].off, words[len(words)-1].end
		if last := len(joined) - 1; last >= 0 && joined[last].node == p.node && joined[last].end == p.off {
			joined[last].end = p.end
		} else {
			joined = append(joined, p)
		}
	}
	return joined
}

func (p piece) describe(paths map[int]string) string {
	return fmt.Sprintf("%s: bytes [%d, %d)", Describe(paths[p.node]), p.off, p.end)
}

func (c change) describe(dir string) string {
	switch {
	case c.Link == "":
		return Describe(path.Join(dir, c.Unlink)) + ": its removal from the directory"
	case c.Unlink == "":
		return Describe(path.Join(dir, c.Link)) + ": its name in the directory"
	}
	return fmt.Sprintf("%s: its renaming from %q", Describe(path.Join(dir, c.Link)), c.Unlink)
}

// Describe words a path that starts with a volume and has slashes, as in `"a/b" on pmem`.
func Describe(path string) string {
	volume, name, _ := strings.Cut(path, "/")
	if name == "" {
		name = "."
	}
	return fmt.Sprintf("%q on %s", name, volume)
}

// paths names each node from the root: as it is called now, or else as it was.
func (s *State) paths() map[int]string {
	paths := map[int]string{}
	var visit func(id int, at string)
	visit = func(id int, at string) {
		if _, known := paths[id]; known {
			return
		}
		paths[id] = at
		for _, entries := range []map[string]int{s.Nodes[id].Entries, s.Nodes[id].DurableEntries} {
			for _, name := range slices.Sorted(maps.Keys(entries)) {
				visit(entries[name], path.Join(at, name))
			}
		}
	}
	visit(rootID, "")
	for _, c := range s.Changes {
		visit(c.Node, path.Join(paths[c.Dir], c.Link))
	}
	return paths
}
