package segment

import (
	"cmp"
	"errors"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// StampOf returns the time of a durable record of v. It fails as Find does.
func (c *Catalog) StampOf(v *View, record uint64) (format.Stamp, error) {
	_, h, err := c.Find(v, record)
	// Until an older log is upgraded, that could be at any moment.
	return cmp.Or(h.Stamp, v.State.Upgraded, format.StampOf(time.Now())), err
}

// FirstStamp returns the first intact record from one index up to another, and its time. If there is none, it returns
// next.
func (c *Catalog) FirstStamp(v *View, from, next uint64) (uint64, format.Stamp, error) {
	for from < next {
		stamp, err := c.StampOf(v, from)
		if err == nil {
			return from, stamp, nil
		}
		if from, err = Past(from, err); err != nil {
			return 0, 0, err
		}
	}
	return next, 0, nil
}

// LastStamp returns the time of v's last intact record, or 0.
func (c *Catalog) LastStamp(v *View) format.Stamp {
	for first, next := v.Bounds(); first < next; {
		stamp, err := c.StampOf(v, next-1)
		var gap *Gap
		if !errors.As(err, &gap) {
			return stamp
		}
		next = gap.First
	}
	return 0
}

// IndexAt returns the index before which all of v's records are known to have been appended before t.
func (c *Catalog) IndexAt(v *View, t time.Time) (uint64, error) {
	low, end := v.Bounds()
	for high := end; low < high; {
		middle := low + (high-low)/2
		found, stamp, err := c.FirstStamp(v, middle, high)
		switch {
		case err != nil:
			return 0, err
		case found < high && stamp.Before(t):
			low = found + 1
		default:
			high = middle
		}
	}
	var gap *Gap
	if low < end && v.State.Gapped {
		if _, _, err := c.Find(v, low); errors.As(err, &gap) {
			return gap.Next, nil
		}
	}
	return low, nil
}
