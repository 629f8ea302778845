package crashsim

import "slices"

const (
	// fewPieces is how many lines or words may be pending for each to be tried alone.
	fewPieces = 64
	// maxRepeats is how many random losses in a row may find nothing new before a moment is done with.
	maxRepeats = 24
)

// Search checks the states that power loss could leave. It checks none twice with the same Acked,
// even in different calls of Run.
type Search struct {
	Check func(at Moment, after *State) error
	// RandomOnly leaves out the systematic losses, for a caller that has many histories and only
	// a check or two for each moment.
	RandomOnly bool

	passed map[[2]uint64]bool
}

// Run checks at most budget states, and stops at the first that fails. The moments take turns. Each
// first loses all that is pending, then none of it, and then single pieces or random ones. If the
// budget is short, the first moments are served best.
func (s *Search) Run(moments []Moment, budget int, seed uint64) (checked int, failure *Failure) {
	luck := newChance(seed)
	var queue []*losses
	for _, at := range moments {
		queue = append(queue, newLosses(at, s.RandomOnly, luck))
	}
	turn := 2
	if turn*len(moments) > budget {
		turn = 4 // or the budget would be spent with nothing torn
	}
	for ; len(queue) > 0; turn = 1 {
		for _, l := range queue {
			for i := 0; i < turn && !l.done(); i++ {
				if checked >= budget {
					return checked, nil
				}
				loss := l.next(luck)
				after := l.State.After(loss)
				key := keyOf(after, l.Acked)
				if s.passed[key] {
					continue
				}
				checked++
				if err := s.Check(l.Moment, after); err != nil {
					return checked, &Failure{l.Moment, loss, err, s.Check, moments}
				}
				s.pass(key)
				l.repeats = 0
			}
		}
		queue = slices.DeleteFunc(queue, (*losses).done)
	}
	return checked, nil
}

// Pass spares a state its check.
func (s *Search) Pass(state *State, acked int) { s.pass(keyOf(state, acked)) }

func (s *Search) pass(key [2]uint64) {
	if s.passed == nil {
		s.passed = map[[2]uint64]bool{}
	}
	s.passed[key] = true
}

func keyOf(state *State, acked int) [2]uint64 { return [2]uint64{state.Hash(""), uint64(acked)} }

// losses yields the losses to try at one moment.
type losses struct {
	Moment
	extremes []Loss
	singles  []single
	tried    int
	repeats  int // random losses since the last new state
	patience int
}

// single is the loss of just one of some pieces, or of all but that one.
type single struct {
	pieces Loss
	index  int
	kept   bool
}

func newLosses(at Moment, randomOnly bool, luck chance) *losses {
	total := at.State.totalLoss()
	if len(total) == 0 {
		return &losses{Moment: at, extremes: []Loss{nil}}
	}
	l := &losses{Moment: at, patience: maxRepeats}
	lines, _ := at.State.split(total, lineSize, fewPieces)
	words, few := at.State.split(total, wordSize, fewPieces)
	if few {
		l.patience = min(maxRepeats, 3*max(1, len(words)))
	}
	if randomOnly {
		return l
	}
	l.extremes = []Loss{total, nil}
	if len(lines) == len(words) {
		lines = nil
	}
	for _, pieces := range []Loss{lines, words} {
		for i := range pieces {
			l.singles = append(l.singles, single{pieces, i, false}, single{pieces, i, true})
		}
	}
	luck.Shuffle(len(l.singles), func(i, j int) { l.singles[i], l.singles[j] = l.singles[j], l.singles[i] })
	return l
}

func (l *losses) done() bool {
	return len(l.extremes) == 0 && len(l.singles) == 0 && l.repeats >= l.patience
}

func (l *losses) next(luck chance) (loss Loss) {
	l.tried++
	switch {
	case len(l.extremes) > 0:
		loss, l.extremes = l.extremes[0], l.extremes[1:]
		return loss
	case len(l.singles) > 0 && l.tried%4 != 0:
		one := l.singles[0]
		if l.singles = l.singles[1:]; one.kept {
			return slices.Concat(one.pieces[:one.index], one.pieces[one.index+1:])
		}
		return Loss{one.pieces[one.index]}
	}
	l.repeats++
	return l.State.randomLoss(luck)
}
