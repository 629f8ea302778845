package format

import (
	"encoding/binary"
	"slices"
	"sort"
)

// The limits of consumers.
const (
	MaxConsumers    = 64
	MaxConsumerName = 255
	// MaxAckedRuns is how many of a Consumer's runs are stored.
	MaxAckedRuns = 256

	// ackedRoom is the most that those take.
	ackedRoom    = MaxAckedRuns * 2 * binary.MaxVarintLen64
	consumerRoom = 2 + 17 + MaxConsumerName + ackedRoom
)

// Consumer is what a named reader has acknowledged. Its methods never write to Acked, so copies may share that.
type Consumer struct {
	Name  string
	Next  uint64  // all before it is acknowledged or Lost
	Lost  uint64  // counts the indexes that passed it unacknowledged
	Acked []Range // above Next, in order, and none touching another
}

// Pending returns how many indexes before end are still to be acknowledged.
func (c *Consumer) Pending(end uint64) uint64 {
	pending := max(end, c.Next) - c.Next
	for _, run := range c.Acked {
		pending -= min(run.Next, end) - min(run.First, end)
	}
	return pending
}

// Unacked returns the first index from the given one on that is not acknowledged.
func (c *Consumer) Unacked(index uint64) uint64 {
	at := sort.Search(len(c.Acked), func(i int) bool { return c.Acked[i].Next > index })
	if at < len(c.Acked) && c.Acked[at].First <= index {
		return c.Acked[at].Next
	}
	return max(index, c.Next)
}

// Ack acknowledges ranges, which are in the order of their First.
func (c *Consumer) Ack(ranges []Range) {
	var merged []Range
	for old := c.Acked; len(old)+len(ranges) > 0; {
		from := &old
		if len(old) == 0 || len(ranges) > 0 && ranges[0].First < old[0].First {
			from = &ranges
		}
		r, last := (*from)[0], len(merged)-1
		*from = (*from)[1:]
		switch {
		case r.First <= c.Next:
			c.Next = max(c.Next, r.Next)
		case last >= 0 && r.First <= merged[last].Next:
			merged[last].Next = max(merged[last].Next, r.Next)
		default:
			merged = append(merged, r)
		}
	}
	c.Acked = merged
}

// Pass moves over indexes that it can no longer get, and counts those that it had not acknowledged.
func (c *Consumer) Pass(r Range) {
	if r.Next > c.Next {
		c.Lost += c.Pending(r.Next) - c.Pending(r.First)
		c.Ack([]Range{r})
	}
}

// Cut forgets the acknowledgements from next on, whose indexes will be given out again.
func (c *Consumer) Cut(next uint64) {
	kept := sort.Search(len(c.Acked), func(i int) bool { return c.Acked[i].First >= next })
	c.Next, c.Acked = min(c.Next, next), c.Acked[:kept:kept]
	if kept > 0 && c.Acked[kept-1].Next > next {
		c.Acked = append(c.Acked[:kept-1:kept-1], Range{c.Acked[kept-1].First, next})
	}
}

// Reset follows a log that drops all its records, which ended at end, and goes on from next.
func (c *Consumer) Reset(end, next uint64) {
	c.Lost += c.Pending(end)
	c.Next, c.Acked = next, nil
}

// FitConsumers moves the consumers up to the log's first index. If the log ends at its checkpoint, it moves them back
// to that.
func (c *Control) FitConsumers(endsAtCheckpoint bool) {
	c.Consumers = slices.Clone(c.Consumers)
	for i := range c.Consumers {
		consumer := &c.Consumers[i]
		if endsAtCheckpoint {
			consumer.Cut(c.Checkpoint.Index)
		}
		consumer.Pass(Range{0, c.First.Index})
	}
}

// Room returns the size of a slot that holds c, whatever its consumers acknowledge. As they take the blocks that every
// log has for its meta, it has room for the most of that too.
func (c Control) Room() int {
	if len(c.Consumers) == 0 {
		return len(c.Encode())
	}
	c.Meta = nil
	return len(c.WithoutRuns().Encode()) + MaxMetaSize + len(c.Consumers)*ackedRoom
}

// WithoutRuns returns c with only the Next of each consumer.
func (c Control) WithoutRuns() Control {
	c.Consumers = slices.Clone(c.Consumers)
	for i := range c.Consumers {
		c.Consumers[i].Acked = nil
	}
	return c
}

// encode returns Next, Lost, the name after its length, and then the distances between the ends of the runs.
func (c *Consumer) encode() []byte {
	b := append(append(le.AppendUint64(le.AppendUint64(nil, c.Next), c.Lost), byte(len(c.Name))), c.Name...)
	at := c.Next
	for _, run := range c.Acked[:min(len(c.Acked), MaxAckedRuns)] {
		b, at = binary.AppendUvarint(binary.AppendUvarint(b, run.First-at), run.Next-run.First), run.Next
	}
	return b
}

func parseConsumer(b []byte) (c Consumer, ok bool) {
	if len(b) < 17 || b[16] == 0 || len(b) < 17+int(b[16]) {
		return c, false
	}
	c = Consumer{Next: le.Uint64(b), Lost: le.Uint64(b[8:]), Name: string(b[17:][:b[16]])}
	b = b[17+len(c.Name):]
	for at := c.Next; len(b) > 0; {
		var ends [2]uint64
		for i := range ends {
			distance, n := binary.Uvarint(b)
			if n <= 0 || at+distance <= at {
				return c, false
			}
			b, at, ends[i] = b[n:], at+distance, at+distance
		}
		c.Acked = append(c.Acked, Range{ends[0], ends[1]})
	}
	return c, c.Next > 0 && len(c.Acked) <= MaxAckedRuns
}
