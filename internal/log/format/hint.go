package format

// The lock file starts with two hints, a line each, which the writer overwrites in turn so that
// one is always whole:
//
//	0          32      40       48
//	+----------+-------+--------+
//	| position | epoch | digest |
//	+----------+-------+--------+
const (
	HintSize = positionSize + 16
	LockSize = 4096
)

// Hint tells readers in other processes how far the log is durable.
type Hint struct {
	Durable Position
	Epoch   uint64
}

func (h *Hint) digest() uint64 {
	p := &h.Durable
	return digest(h.Epoch*0x9e3779b97f4a7c15, p.Segment, uint64(p.Offset), p.Index, p.Volume)
}

// Put encodes h.
func (h *Hint) Put(b *[HintSize]byte) {
	h.Durable.put(b[:])
	le.PutUint64(b[32:], h.Epoch)
	le.PutUint64(b[40:], h.digest())
}

// ParseHints returns the later of the valid hints in the first two lines of a lock file.
func ParseHints(b *[2 * Line]byte) (latest Hint, ok bool) {
	for _, line := range [][]byte{b[:Line], b[Line:]} {
		h := Hint{getPosition(line), le.Uint64(line[32:])}
		if le.Uint64(line[40:]) != h.digest() || !h.Durable.plausible() {
			continue
		}
		if !ok || h.Epoch > latest.Epoch || h.Epoch == latest.Epoch && latest.Durable.Before(h.Durable) {
			latest, ok = h, true
		}
	}
	return latest, ok
}
