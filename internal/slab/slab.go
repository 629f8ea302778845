// Package slab copies records for callers to keep, at less than an allocation each.
package slab

const size = 2 << 10

// Slab is memory that small copies share, of which one that is kept holds the rest. The zero value is ready.
type Slab struct{ free []byte }

// Copy returns a copy of data that is never nil, and can be appended to.
func (s *Slab) Copy(data []byte) []byte {
	n := len(data)
	if n > size/4 || n == 0 {
		return append([]byte{}, data...)
	}
	if n > len(s.free) {
		s.free = make([]byte, size)
	}
	copied := s.free[:n:n]
	s.free = s.free[n:]
	copy(copied, data)
	return copied
}
