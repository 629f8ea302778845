package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pmemkit/pmem/walfile"
)

const segmentSize = 4096

// Log is a directory of segments, each named after the index of its first record. It is for one goroutine
// of one process. After an error, close it and open it again.
type Log struct {
	dir    string
	firsts []uint64 // each segment's first index, in order
	next   uint64
	tail   *walfile.File // the last segment
	end    int           // where the tail's records end
}

// Open creates or recovers a log, and passes each of its records to replay.
func Open(dir string, replay func(index uint64, record []byte)) (*Log, error) {
	if err := walfile.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	firsts, err := listSegments(dir)
	if err != nil {
		return nil, err
	}
	if len(firsts) == 0 {
		l := &Log{dir: dir, next: 1}
		return l, l.addSegment()
	}
	l := &Log{dir: dir, firsts: firsts, next: firsts[0]}
	var segment []byte
	for _, first := range firsts {
		if first != l.next {
			return nil, fmt.Errorf("%s: record %d is damaged or missing", dir, l.next)
		}
		segment, err = readSegment(l.path(first))
		if err != nil {
			return nil, err
		}
		var records [][]byte
		records, l.end = decode(segment)
		for _, record := range records {
			replay(l.next, record)
			l.next++
		}
	}
	return l, l.resume(segment)
}

func listSegments(dir string) ([]uint64, error) {
	entries, err := walfile.ReadDir(dir)
	var firsts []uint64
	for _, entry := range entries {
		digits, isSegment := strings.CutSuffix(entry.Name(), ".seg")
		first, err := strconv.ParseUint(digits, 10, 64)
		if isSegment && err == nil {
			firsts = append(firsts, first)
		}
	}
	return firsts, err
}

func (l *Log) path(first uint64) string { return filepath.Join(l.dir, fmt.Sprintf("%020d.seg", first)) }

// resume opens the last segment and writes it again. A killed writer may not have synced its last
// record, and the remains of a torn one must not be read after a shorter one.
func (l *Log) resume(segment []byte) (err error) {
	l.tail, err = walfile.Open(l.path(l.firsts[len(l.firsts)-1]), nil)
	if err != nil {
		return err
	}
	clear(segment[l.end:])
	if err := l.write(segment, 0); err != nil {
		return errors.Join(err, l.Close())
	}
	return nil
}

func (l *Log) write(data []byte, offset int) error {
	if _, err := l.tail.WriteAt(data, int64(offset)); err != nil {
		return err
	}
	return l.tail.Sync()
}

func (l *Log) addSegment() error {
	file, err := walfile.Create(l.path(l.next), segmentSize, nil)
	if err != nil {
		return err
	}
	full := l.tail
	l.tail = file
	l.end = 0
	l.firsts = append(l.firsts, l.next)
	if full == nil {
		return nil
	}
	return full.Close()
}

// Append returns a record's index once the record is durable.
func (l *Log) Append(record []byte) (uint64, error) {
	if len(record) > segmentSize-headerSize {
		return 0, fmt.Errorf("a record of %d bytes is over the limit of %d", len(record), segmentSize-headerSize)
	}
	frame := encode(record)
	if l.end+len(frame) > segmentSize {
		if err := l.addSegment(); err != nil {
			return 0, err
		}
	}
	if err := l.write(frame, l.end); err != nil {
		return 0, err
	}
	l.end += len(frame)
	l.next++
	return l.next - 1, nil
}

// DropBefore removes the full segments whose records all precede index. The oldest goes first, so
// that a crash leaves no hole.
func (l *Log) DropBefore(index uint64) error {
	for len(l.firsts) > 1 && l.firsts[1] <= index {
		if err := walfile.Remove(l.path(l.firsts[0])); err != nil {
			return err
		}
		l.firsts = l.firsts[1:]
	}
	return nil
}

// Close releases the log.
func (l *Log) Close() error { return l.tail.Close() }
