package crashsim

import (
	"hash/maphash"
	"sync/atomic"
	"unsafe"
)

const (
	pageSize   = 4096
	sectorSize = 512
	lineSize   = 64
	wordSize   = 8
)

// page never changes once it is in a file.
type page struct {
	Data [pageSize]byte
	sum  atomic.Uint64
}

var (
	zeroPage = &page{}
	hashSeed = maphash.MakeSeed()
)

func pagesFor(size int64) int { return int((size + pageSize - 1) / pageSize) }

func (p *page) hash() uint64 {
	if p.sum.Load() == 0 {
		p.sum.Store(maphash.Bytes(hashSeed, p.Data[:]))
	}
	return p.sum.Load()
}

// with returns p with b at off.
func (p *page) with(off int, b []byte) *page {
	if string(p.Data[off:off+len(b)]) == string(b) {
		return p
	}
	if string(b) == string(zeroPage.Data[:]) {
		return zeroPage
	}
	changed := new(page)
	copy(changed.Data[:off], p.Data[:])
	end := off + copy(changed.Data[off:], b)
	copy(changed.Data[end:], p.Data[end:])
	return changed
}

// following returns p, or a copy of mapped if that differs. Like the hardware that it stands for,
// it reads memory that others may be storing to.
//
//go:norace
func (p *page) following(mapped *[pageSize]byte) *page {
	// The compiler tells the race detector of a comparison of arrays even here, but not of strings.
	if unsafe.String(&p.Data[0], pageSize) == unsafe.String(&mapped[0], pageSize) {
		return p
	}
	changed := new(page)
	changed.Data = *mapped
	return changed
}

// tear says how the pages of one file fare in one accident.
type tear struct {
	chance
	grain int
	odds  float64
}

func (c chance) tear(pmem bool) tear {
	grains := []int{sectorSize, sectorSize, pageSize}
	if pmem {
		grains = []int{wordSize, wordSize, lineSize, lineSize, sectorSize}
	}
	return tear{c, grains[c.IntN(len(grains))], c.odds()}
}

// mix returns a page of which each grain comes from durable or from one of the later versions.
func (t tear) mix(durable *page, later []version) *page {
	latest := later[len(later)-1].Page
	switch t.odds {
	case 0:
		return durable
	case 1:
		return latest
	}
	mixed := &page{Data: durable.Data}
	for off := 0; off < pageSize; off += t.grain {
		if t.Float64() >= t.odds {
			continue
		}
		from := latest
		if len(later) > 1 && t.IntN(2) == 0 {
			from = later[t.IntN(len(later))].Page
		}
		copy(mixed.Data[off:off+t.grain], from.Data[off:])
	}
	return mixed
}
