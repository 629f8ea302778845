package crashsim

import (
	"maps"
	"slices"
)

// node is a directory or a file.
type node struct {
	ID     int
	Volume string
	Dir    bool

	Entries, DurableEntries map[string]int

	Size     int64
	OldSizes []int64 // those that power loss could bring back
	// Cache is what reads see, and Durable what power loss cannot take. A page that differs between
	// them with nothing Pending is one that a failed sync left behind.
	Cache, Durable []*page
	Pending        map[int][]version
	Clock          int

	mapped []byte // shared by the views; ahead of Cache until absorb
	views  int
	locks  map[*handle]bool // true if exclusive
}

// version is a page as it was at some time since it was last durable.
type version struct {
	Page *page
	Time int
	// Sent is set once it has left the page cache for the device's.
	Sent bool
}

func (n *node) clone() *node {
	c := &node{
		ID: n.ID, Volume: n.Volume, Dir: n.Dir, Size: n.Size, Clock: n.Clock,
		OldSizes: slices.Clone(n.OldSizes), Cache: slices.Clone(n.Cache), Durable: slices.Clone(n.Durable),
	}
	if n.Dir {
		c.Entries, c.DurableEntries = map[string]int{}, map[string]int{}
		maps.Copy(c.Entries, n.Entries)
		maps.Copy(c.DurableEntries, n.DurableEntries)
	}
	if len(n.Pending) > 0 {
		c.Pending = make(map[int][]version, len(n.Pending))
		for i, versions := range n.Pending {
			c.Pending[i] = slices.Clone(versions)
		}
	}
	return c
}

func (n *node) pmem() bool { return n.Volume == Pmem }

// span returns the pages that cover a range, where a length of 0 means the rest of the file.
func (n *node) span(off, length int64) (first, end int) {
	if length == 0 {
		return int(off / pageSize), len(n.Cache)
	}
	return int(off / pageSize), min(pagesFor(off+length), len(n.Cache))
}

func (n *node) put(i int, p *page, sent bool) {
	n.Cache[i] = p
	if p == n.Durable[i] && n.Pending[i] == nil {
		return
	}
	if n.Pending == nil {
		n.Pending = map[int][]version{}
	}
	n.Clock++
	n.Pending[i] = append(n.Pending[i], version{p, n.Clock, sent})
}

// absorb takes in the stores that were made through a mapping.
func (n *node) absorb(first, end int) {
	for i := first; i < min(end, len(n.mapped)/pageSize); i++ {
		if p := n.Cache[i].following((*[pageSize]byte)(n.mapped[i*pageSize:])); p != n.Cache[i] {
			n.put(i, p, false)
		}
	}
}

// seen returns page i as a read finds it. Direct I/O goes past a clean cached page.
func (n *node) seen(i int, direct bool) *page {
	n.absorb(i, i+1)
	if direct && n.Pending[i] == nil {
		return n.Durable[i]
	}
	return n.Cache[i]
}

func (n *node) read(p []byte, off int64, direct bool) {
	for len(p) > 0 {
		done := copy(p, n.seen(int(off/pageSize), direct).Data[off%pageSize:])
		p, off = p[done:], off+int64(done)
	}
}

func (n *node) write(p []byte, off int64, direct bool) {
	for len(p) > 0 {
		i, at := int(off/pageSize), int(off%pageSize)
		part := p[:min(len(p), pageSize-at)]
		n.put(i, n.seen(i, direct).with(at, part), direct)
		if off < int64(len(n.mapped)) {
			copy(n.mapped[off:], part)
		}
		p, off = p[len(part):], off+int64(len(part))
	}
}

func (n *node) resize(size int64) {
	if size < n.Size {
		n.write(make([]byte, n.Size-size), size, false)
	}
	for len(n.Cache) < pagesFor(size) {
		n.Cache, n.Durable = append(n.Cache, zeroPage), append(n.Durable, zeroPage)
	}
	n.OldSizes, n.Size = append(n.OldSizes, n.Size), size
}

// pendingIn lists the pages of a span that are not durable, in order.
func (n *node) pendingIn(first, end int) (pages []int) {
	n.absorb(first, end)
	for i := range n.Pending {
		if i >= first && i < end {
			pages = append(pages, i)
		}
	}
	slices.Sort(pages)
	return pages
}

func (n *node) syncPages(first, end int) {
	for _, i := range n.pendingIn(first, end) {
		n.Durable[i] = n.Cache[i]
		delete(n.Pending, i)
	}
}

// failWriteback calls the dirty pages clean, with only some of their sectors written, or none if it
// fails whole. DAX has no page cache, so there they stay as they are.
func (n *node) failWriteback(first, end int, luck chance, whole bool) {
	if n.pmem() {
		return
	}
	t := luck.tear(false)
	if whole {
		t.odds = 0
	}
	for _, i := range n.pendingIn(first, end) {
		if versions := n.Pending[i]; !versions[len(versions)-1].Sent {
			n.Durable[i] = t.mix(n.Durable[i], versions)
			delete(n.Pending, i)
		}
	}
}

func (n *node) evict(first, end int) {
	for i := max(first, len(n.mapped)/pageSize); i < end; i++ {
		if n.Pending[i] == nil {
			n.Cache[i] = n.Durable[i]
		}
	}
}

// persistLines makes bytes from to to of page i durable, as they were at the given time.
func (n *node) persistLines(i, from, to, time int) {
	versions := n.Pending[i]
	count := 0
	for count < len(versions) && versions[count].Time <= time {
		count++
	}
	if count == 0 {
		return
	}
	lines := versions[count-1].Page.Data[from:to]
	n.Durable[i] = n.Durable[i].with(from, lines)
	for v := range versions[:count] {
		versions[v].Page = versions[v].Page.with(from, lines)
	}
	for len(versions) > 0 && versions[0].Page.Data == n.Durable[i].Data {
		versions = versions[1:]
	}
	if n.Pending[i] = versions; len(versions) == 0 {
		n.Durable[i] = n.Cache[i]
		delete(n.Pending, i)
	}
}

// restart forgets all that is not durable.
func (n *node) restart() {
	if n.Dir {
		n.Entries = maps.Clone(n.DurableEntries)
		return
	}
	n.Durable = n.Durable[:pagesFor(n.Size)]
	if at := int(n.Size % pageSize); at > 0 {
		last := &n.Durable[len(n.Durable)-1]
		*last = (*last).with(at, zeroPage.Data[at:])
	}
	n.Cache, n.Pending, n.OldSizes = slices.Clone(n.Durable), nil, nil
}
