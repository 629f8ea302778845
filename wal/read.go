package wal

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
