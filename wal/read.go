package wal

import "time"

// Bounds returns the index of the first durable record, and the one after the last. They are
// equal if the log is empty. After Close they are the last that were known.
func (l *Log) Bounds() (first, next uint64) {
	v, _ := l.reader.View() // a read reports what went wrong
	return v.Bounds()
}

// Read returns a durable record, or ErrNotFound outside Bounds. The caller owns the bytes. A *GapError
// or a *CorruptionError has the index from which reading can go on.
func (l *Log) Read(index uint64) ([]byte, error) { return l.ReadInto(nil, index) }

// ReadInto is Read that overwrites buf from its start, and allocates nothing if the record fits
// its capacity, but for the cache's own memory.
func (l *Log) ReadInto(buf []byte, index uint64) ([]byte, error) {
	data, err := l.reader.Read(buf, index)
	return data, l.wrap("read", err)
}

// EndsBatch reports whether a record is the last that the log has of its append. Its errors are Read's.
func (l *Log) EndsBatch(index uint64) (bool, error) {
	ends, err := l.reader.EndsBatch(index)
	return ends, l.wrap("read", err)
}

// TimeOf returns when a record was appended, to within a second. Times never fall along the log, so after the clock
// has stepped back they stand still until it catches up. Records from before format 3 count as appended when the log
// was upgraded. Its errors are Read's.
func (l *Log) TimeOf(index uint64) (time.Time, error) {
	t, err := l.reader.TimeOf(index)
	return t, l.wrap("read", err)
}

// IndexAt returns the index from which to read so as to miss no record that was appended at or after t. That takes in
// at most a second of earlier ones. If all are earlier, it is Bounds' next.
func (l *Log) IndexAt(t time.Time) (uint64, error) {
	index, err := l.reader.IndexAt(t)
	return index, l.wrap("search", err)
}
