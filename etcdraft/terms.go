package etcdraft

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sort"

	"github.com/pmemkit/pmem/wal"
)

// termsVersion is the first byte of the stored terms, and the version of all that a group stores.
const termsVersion = 1

// run is the entries of one term.
type run struct{ first, term uint64 }

// terms has the runs in order, from the last entry that was compacted on. Its methods leave it as it is.
type terms []run

func (t terms) compacted() uint64 { return t[0].first }

// upTo returns how many runs begin at or before an index.
func (t terms) upTo(index uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].first > index })
}

func (t terms) at(index uint64) uint64 { return t[t.upTo(index)-1].term }

// endingIn returns the terms of a log whose last entry is now the given one.
func (t terms) endingIn(index, term uint64) terms {
	if t = t[:t.upTo(index-1)]; t[len(t)-1].term == term {
		return t
	}
	return append(slices.Clip(t), run{index, term})
}

func (t terms) from(index uint64) terms {
	return append(terms{{index, t.at(index)}}, t[t.upTo(index):]...)
}

func (t terms) encode() []byte {
	b := []byte{termsVersion}
	for _, r := range t {
		b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, r.first), r.term)
	}
	return b
}

// parseTerms checks the runs against the stream's bounds.
func parseTerms(b []byte, first, next uint64) (t terms, err error) {
	if len(b) > 0 && b[0] > termsVersion {
		return nil, fmt.Errorf("%w: the group has version %d, and this release reads up to %d", wal.ErrVersion, b[0], termsVersion)
	}
	sound := len(b) > 1 && len(b)%16 == 1
	for i := 1; sound && i < len(b); i += 16 {
		r := run{binary.LittleEndian.Uint64(b[i:]), binary.LittleEndian.Uint64(b[i+8:])}
		sound = r.first < next && (i == 1 && r.first == first-1 || i > 1 && r.first > t[len(t)-1].first)
		t = append(t, r)
	}
	if !sound {
		return nil, fmt.Errorf("%w: the terms do not fit the entries from %d up to %d", wal.ErrCorrupt, first, next)
	}
	return t, nil
}
