package streams

import (
	"errors"

	"github.com/pmemkit/pmem/wal"
)

// nearby is how many records are read and passed over, rather than seeking past them.
const nearby = 16

// readEach lends use the record at each place, or the error of reading it. Places that lie close together, in
// the log's order, are read in one sweep. It stops at the first error of use.
func readEach[P interface{ Index() uint64 }](log *wal.Log, places []P, use func(P, []byte, error) error) (err error) {
	var buf []byte
	nextIsNear := func() bool { return len(places) > 1 && places[1].Index()-places[0].Index() <= nearby }
	for len(places) > 0 {
		swept := len(places)
		if nextIsNear() {
			for r, failure := range log.Scan(places[0].Index()) {
				if failure != nil {
					break
				}
				if r.Index < places[0].Index() {
					continue
				}
				if err := use(places[0], r.Data, nil); err != nil {
					return err
				}
				goesOn := nextIsNear()
				places = places[1:]
				if !goesOn {
					break
				}
			}
		}
		if len(places) < swept {
			continue
		}
		buf, err = log.ReadInto(buf, places[0].Index())
		if err := use(places[0], buf, err); err != nil {
			return err
		}
		places = places[1:]
	}
	return nil
}

// eachIntact lends use the records from an index on, until it returns false. It passes over damage and gaps, and tells
// lost of them. Its error is one after which the log cannot be read on.
func eachIntact(log *wal.Log, from uint64, use func(wal.Record) bool, lost func(first, next uint64)) error {
	for {
		var failure error
		for record, err := range log.Scan(from) {
			failure = err
			if err != nil {
				break
			}
			if !use(record) {
				return nil
			}
			from = record.Index + 1
		}
		var gap *wal.GapError
		var damage *wal.CorruptionError
		first := from
		switch {
		case errors.As(failure, &gap):
			from = gap.Next
		case errors.As(failure, &damage) && damage.Next > from:
			from = damage.Next
		default:
			return failure
		}
		lost(first, from)
	}
}
