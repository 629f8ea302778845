package crashsim

import (
	"maps"
	"slices"
)

// Loss is what a power loss takes from a State, of all that was not yet durable. The rest survives.
type Loss []piece

// piece is one thing that is lost: a change to a directory, some bytes of a file, or else its size.
type piece struct {
	change int

	node     int
	off, end int64 // within one page
	old      *page // what those bytes revert to
	size     int64
}

func pagePiece(n *node, i int, old *page) piece {
	return piece{node: n.ID, off: int64(i) * pageSize, end: int64(i+1) * pageSize, old: old}
}

// in returns the piece's bytes in a version of its page.
func (p piece) in(version *page) []byte { return version.Data[p.off%pageSize:][:p.end-p.off] }

// PowerLoss returns one of the states that losing power in s could leave. The seed picks which.
func (s *State) PowerLoss(seed uint64) *State { return s.After(s.randomLoss(newChance(seed))) }

// After returns the state that a loss leaves, in which everything is durable.
func (s *State) After(loss Loss) *State {
	c, undone := s.clone(), map[int]bool{}
	for _, n := range c.Nodes {
		for i := range n.Pending {
			n.Durable[i] = n.Cache[i]
		}
	}
	for _, p := range loss {
		switch n, i := c.Nodes[p.node], p.off/pageSize; {
		case p.change != 0:
			undone[p.change] = true
		case n == nil: // it has no name to be found by
		case p.old == nil:
			n.Size = p.size
		case p.end-p.off == pageSize:
			n.Durable[i] = p.old
		default:
			n.Durable[i] = n.Durable[i].with(int(p.off%pageSize), p.in(p.old))
		}
	}
	c.persist(func(pending change) bool { return !undone[pending.ID] })
	c.Changes = nil
	for _, n := range c.Nodes {
		n.restart()
	}
	return c
}

func (s *State) nodesInOrder() []*node {
	return slices.SortedFunc(maps.Values(s.Nodes), func(a, b *node) int { return a.ID - b.ID })
}

func (s *State) randomLoss(luck chance) (loss Loss) {
	odds := luck.odds()
	for _, c := range slices.Backward(s.Changes) {
		if luck.Float64() >= odds {
			loss = append(loss, piece{change: c.ID})
		}
	}
	for _, n := range s.nodesInOrder() {
		if len(n.Pending) > 0 {
			t := luck.tear(n.pmem())
			for _, i := range n.pendingIn(0, len(n.Cache)) {
				loss = append(loss, pagePiece(n, i, t.mix(n.Durable[i], n.Pending[i])))
			}
		}
		if len(n.OldSizes) > 0 && luck.IntN(2) == 0 {
			loss = append(loss, piece{node: n.ID, size: n.OldSizes[luck.IntN(len(n.OldSizes))]})
		}
	}
	return loss
}

// totalLoss takes everything that is not durable.
func (s *State) totalLoss() (loss Loss) {
	for _, c := range s.Changes {
		loss = append(loss, piece{change: c.ID})
	}
	for _, n := range s.nodesInOrder() {
		for _, i := range n.pendingIn(0, len(n.Cache)) {
			loss = append(loss, pagePiece(n, i, n.Durable[i]))
		}
		if len(n.OldSizes) > 0 {
			loss = append(loss, piece{node: n.ID, size: n.OldSizes[0]})
		}
	}
	return loss
}

// split returns the same loss in pieces of grain bytes, or of a sector on a disk, without those
// that change nothing. It gives up if they are more than limit.
func (s *State) split(loss Loss, grain int64, limit int) (pieces Loss, ok bool) {
	for _, p := range loss {
		if p.old == nil {
			pieces = append(pieces, p)
		} else if s.Nodes[p.node].pmem() {
			pieces = append(pieces, s.changedParts(p, grain)...)
		} else {
			pieces = append(pieces, s.changedParts(p, max(grain, sectorSize))...)
		}
		if len(pieces) > limit {
			return nil, false
		}
	}
	return pieces, true
}

func (s *State) changedParts(p piece, grain int64) (parts Loss) {
	latest := s.Nodes[p.node].Cache[p.off/pageSize]
	for part := p; part.off < p.end; part.off = part.end {
		if part.end = min(part.off+grain, p.end); string(part.in(p.old)) != string(part.in(latest)) {
			parts = append(parts, part)
		}
	}
	return parts
}
