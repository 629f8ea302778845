package etcdraft

import (
	"cmp"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Under AsyncStorageWrites raft hears late that entries are applied, and until then panics if it cannot read them.
// It has only so many bytes of them outstanding, so that much of what Compact drops lingers in memory.

// maxLinger bounds that memory where raft's config does not.
const maxLinger = 64 << 20

// lingerFor returns how many bytes of entries must linger for a node.
func lingerFor(config *raft.Config) uint64 {
	if !config.AsyncStorageWrites {
		return 0
	}
	// Raft hands over one entry even if its limit is 0.
	return min(cmp.Or(config.MaxCommittedSizePerReady, config.MaxSizePerMsg, 1), maxLinger)
}

// lingeringUpTo returns the entries that linger once those up to index are compacted.
func (c *change) lingeringUpTo(index uint64) (entries []*raftpb.Entry) {
	if c.linger == 0 || index <= c.compacted() {
		return nil
	}
	var total uint64
	keep := func(entry *raftpb.Entry, size int) bool {
		if len(entries) > 0 { // the last may exceed raft's limit
			total += uint64(size)
		}
		entries = append(entries, entry)
		return true
	}
	for ; index > c.compacted() && total <= c.linger; index-- {
		if c.storage.each(&c.state, index, index+1, keep) != nil {
			break // compacting is the way to be rid of a damaged entry
		}
	}
	entries = append(entries, &raftpb.Entry{Index: &index, Term: new(c.termAt(index))})
	slices.Reverse(entries)
	return entries
}

// lingeringAt returns nil if the entry does not linger.
func (st *state) lingeringAt(index uint64) *raftpb.Entry {
	if len(st.lingering) == 0 || index > st.terms.compacted() {
		return nil
	}
	return st.lingering[index-st.lingering[0].GetIndex()]
}

func (st *state) termAt(index uint64) uint64 {
	if entry := st.lingeringAt(index); entry != nil {
		return entry.GetTerm()
	}
	return st.terms.at(index)
}
