package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

const (
	// readSize is the size of a lineReader's buffer until a line outgrows it.
	readSize = 1 << 20
	// lineCost is roughly what a line takes in a segment beyond its own bytes.
	// Counting it bounds a batch of empty lines too.
	lineCost = 32
)

// A lineReader splits its input into batches of lines. Unlike a bufio.Scanner
// it hands over all that has arrived at once, and never waits for more input
// while it holds a whole line.
type lineReader struct {
	input     io.Reader
	maxLine   int
	batchSize int

	buf      []byte // buf[start:] is read and not yet handed over
	start    int
	searched int   // how many bytes from start are known to hold no newline
	readErr  error // why there is no more input
	batch    [][]byte
}

func newLineReader(input io.Reader, maxLine, batchSize int) *lineReader {
	return &lineReader{input: input, maxLine: maxLine, batchSize: batchSize, buf: make([]byte, 0, readSize)}
}

// next returns one or more lines without their newlines, valid until the next
// call. It returns an error, io.EOF at the end, only after every earlier line.
func (r *lineReader) next() ([][]byte, error) {
	for {
		if batch := r.wholeLines(); len(batch) > 0 {
			return batch, nil
		}
		rest := r.buf[r.start:]
		switch {
		case len(rest) > r.maxLine:
			return nil, fmt.Errorf("the line is longer than %s; --max-record-size sets the limit", formatSize(int64(r.maxLine)))
		case r.readErr == nil:
			r.fill()
		case errors.Is(r.readErr, io.EOF) && len(rest) > 0:
			r.start, r.searched = len(r.buf), 0
			return [][]byte{rest}, nil
		default: // a line that a read error cut short is no record
			return nil, r.readErr
		}
	}
}

// wholeLines takes a batch from the buffer, stopping before a line that is too long.
func (r *lineReader) wholeLines() [][]byte {
	r.batch = r.batch[:0]
	for size := 0; size < r.batchSize; {
		rest := r.buf[r.start:]
		newline := bytes.IndexByte(rest[r.searched:], '\n')
		if newline < 0 {
			r.searched = len(rest)
			break
		}
		length := r.searched + newline
		if length > r.maxLine {
			break
		}
		r.batch = append(r.batch, rest[:length])
		r.start, r.searched = r.start+length+1, 0
		size += length + lineCost
	}
	return r.batch
}

// fill reads once, after making room behind the unfinished line.
func (r *lineReader) fill() {
	if r.start > 0 {
		r.buf = r.buf[:copy(r.buf, r.buf[r.start:])]
		r.start = 0
	}
	if used := len(r.buf); used == cap(r.buf) {
		// One byte past the limit is the newline, or shows that the line is too long.
		grown := make([]byte, used, used+min(used, r.maxLine-used)+1)
		copy(grown, r.buf)
		r.buf = grown
	}
	n, err := r.input.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf, r.readErr = r.buf[:len(r.buf)+n], err
}
