package recovery

import (
	"slices"

	"github.com/pmemkit/pmem/wal/internal/segment"
)

// finding is one thing that a scan can learn about a log, and a set of them is their sum.
type finding uint8

const (
	// closed: the last writer closed the log.
	closed finding = 1 << iota
	// unreadable: a read failed, and not for a bad place on the medium.
	unreadable
	// staleControl: a segment holds a valid record that was written after the control file.
	staleControl
	// badFile: a segment from the checkpoint on is missing, cut short or in part unreadable, or has a bad header.
	badFile
	// staleBuffer: the buffer's head is damaged, or the segments are ahead of it.
	staleBuffer
	// unsafeShutdown: the segments' device or the buffer's has counted one since the log was opened.
	unsafeShutdown
	// vouched: after the first invalid record lies a valid one, written once that place was durable, or the published end.
	vouched

	allFindings = vouched<<1 - 1
)

// verdict is what becomes of a log that is opened.
type verdict int

const (
	// endsAtCheckpoint: nothing follows the checkpoint.
	endsAtCheckpoint verdict = iota
	// tornTail: the log ends with its last whole batch, and what follows is dropped.
	tornTail
	// damaged: acknowledged records may be lost, so the log does not open.
	damaged
	// unknown: nothing can be said until the read works.
	unknown
)

// decision applies to the sets that have one finding, if it names any, and lack some others.
type decision struct {
	has, lacks finding
	verdict    verdict
}

// decisions has exactly one row for every set of findings. The error of has, if any, is reported.
var decisions = []decision{
	{has: unreadable, verdict: unknown},
	{has: staleControl, lacks: unreadable, verdict: damaged},
	{has: badFile, lacks: unreadable | staleControl, verdict: damaged},
	{has: staleBuffer, lacks: unreadable | staleControl | badFile, verdict: damaged},
	{has: unsafeShutdown, lacks: unreadable | staleControl | badFile | staleBuffer, verdict: damaged},
	{has: vouched, lacks: unreadable | staleControl | badFile | staleBuffer | unsafeShutdown, verdict: damaged},
	{has: closed, lacks: allFindings &^ closed, verdict: endsAtCheckpoint},
	{lacks: allFindings, verdict: tornTail},
}

func (d decision) applies(set finding) bool { return set&d.has == d.has && set&d.lacks == 0 }

// findings holds what a scan has learned, each with the error that describes it.
type findings map[finding]error

// note records err, unless it is nil, as kind if it is damage and otherwise as unreadable. It reports whether it was nil.
func (f findings) note(kind finding, err error) bool {
	if segment.ExceptDamage(err) != nil {
		kind = unreadable
	}
	if err != nil {
		f[kind] = err
	}
	return err == nil
}

// decide returns the verdict, and the error that goes with it.
func (f findings) decide() (verdict, error) {
	var set finding
	for kind := range f {
		set |= kind
	}
	d := decisions[slices.IndexFunc(decisions, func(d decision) bool { return d.applies(set) })]
	return d.verdict, f[d.has]
}
