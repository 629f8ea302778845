package format

// The lock file starts with two copies of the published end, a line each, which the writer overwrites in turn so that
// one is always whole:
//
//	0          32      40       48
//	+----------+-------+--------+
//	| position | epoch | digest |
//	+----------+-------+--------+
const (
	EndSize  = positionSize + 16
	LockSize = 4096
)

// End says how far a log is durable, in an epoch. The writer publishes one for readers in other processes.
type End struct {
	Durable Position
	Epoch   uint64
}

// Before reports whether h is the earlier of two ends of a log.
func (h *End) Before(other End) bool {
	return h.Epoch < other.Epoch || h.Epoch == other.Epoch && h.Durable.Before(other.Durable)
}

func (h *End) digest(key uint64) uint64 {
	p := &h.Durable
	return digest(h.Epoch*0x9e3779b97f4a7c15^key, p.Segment, uint64(p.Offset), p.Index, p.Logical)
}

// Put encodes h.
func (h *End) Put(b *[EndSize]byte) { h.PutKeyed(b, 0) }

// PutKeyed encodes h so that it is valid only for the given key.
func (h *End) PutKeyed(b *[EndSize]byte, key uint64) {
	h.Durable.put(b[:])
	le.PutUint64(b[32:], h.Epoch)
	le.PutUint64(b[40:], h.digest(key))
}

// ParseEnds returns the later of the valid ends in the first two lines of a lock file.
func ParseEnds(b *[2 * Line]byte) (latest End, ok bool) { return ParseKeyedEnds(b, 0) }

// ParseKeyedEnds is ParseEnds for the results of PutKeyed.
func ParseKeyedEnds(b *[2 * Line]byte, key uint64) (latest End, ok bool) {
	for _, line := range [][]byte{b[:Line], b[Line:]} {
		h := End{getPosition(line), le.Uint64(line[32:])}
		if le.Uint64(line[40:]) != h.digest(key) || !h.Durable.plausible() {
			continue
		}
		if !ok || latest.Before(h) {
			latest, ok = h, true
		}
	}
	return latest, ok
}
