package streams

import (
	"math"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// usage is what the streams' contents take in the log.
type usage struct {
	live    int64 // the records and values
	headers int64 // the steps that would copy them
	// names and places add up to the most that a checkpoint takes: for the streams and their keys, and for the records.
	names, places int64
}

func (u usage) checkpoint() int64 { return u.names + u.places }

// needed returns about the most that the log takes with nothing dead in it.
func (u usage) needed() int64 { return u.live + u.headers + u.checkpoint() }

func (u *usage) add(more usage, sign int64) {
	u.live += sign * more.live
	u.headers += sign * more.headers
	u.names += sign * more.names
	u.places += sign * more.places
}

// recordSize returns what a record counts as in the log's LiveBytes.
func recordSize[N int | uint32](length N) int64 {
	return wal.RecordSize(int(min(length, math.MaxInt32))) // an int may have 32 bits
}

// stepSize returns what a step takes in a header, but for its key and its list of sizes.
func stepSize(name string, index uint64) int64 {
	return 2 + format.NumberSize(uint64(len(name))) + int64(len(name)) + format.NumberSize(index)
}

// countRecords adds a range of a stream's records to the usage, or with a sign of -1 takes it away.
func (x *index) countRecords(st *state, from, to int, sign int64) {
	x.countAfter(st, from, to, true, sign)
}

// countAfter is countRecords for a caller that may know the first record not to lie next to the one before.
func (x *index) countAfter(st *state, from, to int, mayAdjoin bool, sign int64) {
	if from >= len(st.records) {
		return
	}
	var sum usage
	adjoining := uint64(0) // the log index after the previous record's
	if mayAdjoin && from > 0 {
		adjoining = st.records[from-1].Index() + 1
	}
	named := stepSize(st.name, 0) - format.NumberSize(0)
	for i, l := range st.records[from:min(to, len(st.records))] {
		sum.live += recordSize(l.Size)
		sum.places += format.RecordBound(l.Size)
		sum.headers += format.NumberSize(uint64(l.Size))
		// Neighbours in the log share a step.
		if l.Index() != adjoining || adjoining == 0 {
			sum.headers += named + format.NumberSize(st.first+uint64(from+i))
		}
		adjoining = l.Index() + 1
	}
	st.liveBytes += sign * sum.live
	x.usage.add(sum, sign)
}

func (x *index) countValue(st *state, key string, size uint32, sign int64) {
	bound := format.ValueBound(key)
	st.liveBytes += sign * recordSize(size)
	x.usage.add(usage{live: recordSize(size), headers: stepSize(st.name, 0) + bound, names: bound}, sign)
}

func (x *index) countStream(st *state, sign int64) {
	x.existing += int(sign)
	x.usage.names += sign * format.StreamBound(st.name)
}

// growth returns by how much valid steps would change the live bytes and the names, if they came next.
func (x *index) growth(steps []format.Step) (size int64) {
	for i := range steps {
		step := &steps[i]
		for _, length := range step.Sizes {
			size += recordSize(length)
		}
		st := x.streams[step.Stream]
		if st == nil || !st.exists {
			size += format.StreamBound(step.Stream)
			continue
		}
		size -= st.droppedBy(step)
	}
	return size
}

func (st *state) droppedBy(step *format.Step) (size int64) {
	var dropped []format.Location
	switch step.Kind {
	case format.TruncateFront:
		dropped = st.records[:st.position(step.Index)]
	case format.TruncateBack:
		dropped = st.records[st.position(step.Index):]
	case format.Reset:
		dropped = st.records
	case format.SetMeta, format.DeleteMeta:
		v, ok := st.meta[step.Key]
		if ok {
			return recordSize(v.Size)
		}
	case format.Delete:
		return st.liveBytes
	default:
	}
	for _, l := range dropped {
		size += recordSize(l.Size)
	}
	return size
}
