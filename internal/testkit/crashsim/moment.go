package crashsim

import "slices"

// Moment is a point at which the power could fail.
type Moment struct {
	State     *State
	Op        Op // about to happen
	Path      string
	Stack     Stack
	Goroutine int // that makes the call, on a watched Machine
	Acked     int // how much the workload had promised by then

	number int // its place in time, if it is from a Sample
}

// Sample keeps the moments of a workload, or a bounded share of them if they are many: the first
// that each call stack reaches, so that rare paths are not missed, and a uniform choice of the rest.
type Sample struct {
	size    int
	luck    chance
	stacks  map[Stack]bool
	firsts  []Moment
	others  []Moment // a reservoir
	offered int
}

// NewSample returns a Sample that is whole for up to size moments.
func NewSample(size int, seed uint64) *Sample {
	return &Sample{size: size, luck: newChance(seed), stacks: map[Stack]bool{}}
}

// Offer considers the moment before a call. It copies the state only if it keeps the moment.
func (s *Sample) Offer(c Call, stack Stack, acked int) {
	s.offered++
	take := func() Moment {
		at := Moment{State: c.Kill(), Op: c.Op, Path: c.Path, Stack: stack, Acked: acked, number: s.offered}
		if c.machine.watcher != nil {
			at.Goroutine = c.Goroutine()
		}
		return at
	}
	switch {
	case !s.stacks[stack] && len(s.firsts) < s.size/4:
		s.stacks[stack] = true
		s.firsts = append(s.firsts, take())
	case len(s.firsts)+len(s.others) < s.size:
		s.others = append(s.others, take())
	default:
		if i := s.luck.IntN(s.offered - len(s.firsts)); i < len(s.others) {
			s.others[i] = take()
		}
	}
}

// Moments returns those kept, and the workload's end. They are in order of time if none is missing,
// and otherwise in order of worth.
func (s *Sample) Moments(end Moment) []Moment {
	end.number = s.offered + 1
	kept := slices.Concat([]Moment{end}, s.firsts, s.others)
	if s.offered <= s.size {
		slices.SortFunc(kept, byTime)
	} else {
		others := kept[1+len(s.firsts):]
		s.luck.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	}
	return kept
}

func byTime(a, b Moment) int { return a.number - b.number }
