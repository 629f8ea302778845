package format

import (
	"math"
	"time"
)

// Stamp is a time, in half seconds from the start of 1999. It reaches to 2067, and 0 is no time.
type Stamp uint32

const (
	stampUnit = 500 * time.Millisecond
	// StampSlack is how long after its Stamp a record may have been appended.
	StampSlack = time.Second
)

var stampOrigin = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)

// StampOf returns the latest Stamp that is not after t, or else the first.
func StampOf(t time.Time) Stamp {
	return Stamp(min(max(t.Sub(stampOrigin)/stampUnit, 1), math.MaxUint32))
}

// Time returns the time of s.
func (s Stamp) Time() time.Time { return stampOrigin.Add(time.Duration(s) * stampUnit).Local() }

// Before reports whether a record with the Stamp s is known to have been appended before t.
func (s Stamp) Before(t time.Time) bool { return !s.Time().Add(StampSlack).After(t) }

// A record with a Stamp has that in place of its lag. The lag then shares a word with the length, and the three highest
// flags say where that is split. A lag that does not fit is stored as all ones, and vouches for nothing.
const splitShift = 5

// lengthBits is by split. 0 is a record without a Stamp.
var lengthBits = [8]uint8{32, 12, 18, 24, 31}

// packExtent returns the header's third word, and the flags with the split.
func packExtent(length, lag uint32, stamp Stamp, flags Flags) (uint64, Flags) {
	if stamp == 0 {
		return uint64(length) | uint64(lag)<<32, flags
	}
	split := 1
	for length>>(lengthBits[split]&31) != 0 {
		split++
	}
	bits := lengthBits[split] & 31
	return uint64(length|min(lag, math.MaxUint32>>bits)<<bits) | uint64(stamp)<<32, flags | Flags(split)<<splitShift
}

// unpack is the reverse of packExtent. It reports whether packExtent could have made the word.
func (h *Header) unpack(extent uint64) bool {
	split := h.Flags >> splitShift
	h.Flags &= 1<<splitShift - 1
	if split == 0 {
		h.Length, h.Lag = uint32(extent), uint32(extent>>32)
		return true
	}
	bits := lengthBits[split] & 31
	h.Length, h.Lag, h.Stamp = uint32(extent)&(1<<bits-1), uint32(extent)>>bits, Stamp(extent>>32)
	if h.Lag == math.MaxUint32>>bits {
		if h.Index <= uint64(h.Lag) {
			return false
		}
		h.Lag = uint32(min(h.Index-1, math.MaxUint32))
	}
	narrowest := split == 1 || h.Length>>(lengthBits[split-1]&31) != 0
	return bits != 0 && narrowest && h.Stamp != 0 && h.IsData()
}
