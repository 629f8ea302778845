package crashsim

import (
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"
)

const rootID = 1

// State is all that a Machine stores, durable or not. It shares its pages with the states that it
// came from, and encoding/gob can save it. Its fields are exported for that alone.
type State struct {
	Nodes    map[int]*node
	LastID   int
	Changes  []change // to directories, not yet durable, oldest first
	Capacity map[string]int64
	Entropy  uint64 // moves on with each draw, so that a reboot with the same seed repeats none

	// These only explain a Failure, and a copy has neither.
	undrained []flush
	history   *write
}

// change is a step of a directory's history. A rename within a directory both links and unlinks.
// One between two is two changes, of which the unlinking Needs the linking.
type change struct {
	ID, Needs    int
	Dir, Node    int
	Link, Unlink string
}

func (c change) apply(entries map[string]int) {
	if c.Unlink != "" && entries[c.Unlink] == c.Node {
		delete(entries, c.Unlink)
	}
	if c.Link != "" {
		entries[c.Link] = c.Node
	}
}

// Empty returns a State whose volumes are empty and have no limit.
func Empty() *State {
	s := &State{Nodes: map[int]*node{}, Capacity: map[string]int64{}}
	root := s.add("", true)
	for _, volume := range []string{Disk, Pmem} {
		root.Entries[volume] = s.add(volume, true).ID
	}
	root.DurableEntries = maps.Clone(root.Entries)
	return s
}

func (s *State) add(volume string, dir bool) *node {
	s.LastID++
	n := &node{ID: s.LastID, Volume: volume, Dir: dir}
	if dir {
		n.Entries, n.DurableEntries = map[string]int{}, map[string]int{}
	}
	s.Nodes[n.ID] = n
	return n
}

// clone copies the nodes that have a name, or could have one after power loss.
func (s *State) clone() *State {
	c := &State{
		Nodes: make(map[int]*node, len(s.Nodes)), LastID: s.LastID, Changes: slices.Clone(s.Changes),
		Capacity: map[string]int64{}, Entropy: s.Entropy,
	}
	maps.Copy(c.Capacity, s.Capacity)
	var visit func(id int)
	visit = func(id int) {
		if c.Nodes[id] != nil {
			return
		}
		n := s.Nodes[id].clone()
		c.Nodes[id] = n
		for _, child := range n.Entries {
			visit(child)
		}
		for _, child := range n.DurableEntries {
			visit(child)
		}
	}
	visit(rootID)
	for _, pending := range s.Changes {
		visit(pending.Dir)
		visit(pending.Node)
	}
	return c
}

func (s *State) record(c change) int {
	s.LastID++
	c.ID = s.LastID
	c.apply(s.Nodes[c.Dir].Entries)
	s.Changes = append(s.Changes, c)
	return c.ID
}

// persist makes durable the changes that keep picks, and those that they need.
func (s *State) persist(keep func(change) bool) {
	kept := map[int]bool{}
	for _, c := range slices.Backward(s.Changes) {
		if kept[c.ID] || keep(c) {
			kept[c.ID], kept[c.Needs] = true, true
		}
	}
	s.Changes = slices.DeleteFunc(s.Changes, func(c change) bool {
		if kept[c.ID] {
			c.apply(s.Nodes[c.Dir].DurableEntries)
		}
		return kept[c.ID]
	})
}

func (s *State) used(id int) int64 {
	n := s.Nodes[id]
	total := int64(pagesFor(n.Size)) * pageSize
	for _, child := range n.Entries {
		total += s.used(child)
	}
	return total
}

// Peek returns the first n bytes that a reader would find in a file, named from the root. Those that it lacks are zeros.
func (s *State) Peek(n int, path ...string) []byte {
	b, at := make([]byte, n), s.Nodes[rootID]
	for _, name := range path {
		if at = s.Nodes[at.Entries[name]]; at == nil {
			return b
		}
	}
	at.read(b[:min(int64(n), at.Size)], 0, false)
	return b
}

// Hash digests the names and bytes that a reader would find, but for files named ignore. It is
// the same for equal states within one process.
func (s *State) Hash(ignore string) uint64 { return s.hash(rootID, ignore) }

func (s *State) hash(id int, ignore string) uint64 {
	n := s.Nodes[id]
	sum := uint64(n.Size)
	for _, p := range n.Cache[:pagesFor(n.Size)] {
		sum = maphash.Comparable(hashSeed, [2]uint64{sum, p.hash()})
	}
	for name, child := range n.Entries {
		if name != ignore {
			sum += maphash.Comparable(hashSeed, [2]uint64{maphash.String(hashSeed, name), s.hash(child, ignore)})
		}
	}
	return sum
}

type chance struct{ *rand.Rand }

func newChance(seed uint64) chance { return chance{rand.New(rand.NewPCG(seed, 0))} }

// odds returns how likely each piece is to survive. Even odds alone would hardly ever lose just
// one piece, or keep just one.
func (c chance) odds() float64 {
	all := [...]float64{0, 0, 0.1, 0.5, 0.5, 0.8, 0.97, 1}
	return all[c.IntN(len(all))]
}
