package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// readSize is the size of a lineReader's buffer until a line outgrows it.
const readSize = 1 << 20

// A lineReader splits its input into lines. Unlike a bufio.Scanner it keeps a carriage return,
// and does not take a line that a read error cut short for a whole one.
type lineReader struct {
	input   io.Reader
	maxLine int

	buf      []byte // buf[start:] is read and not yet handed over
	start    int
	searched int   // how many bytes from start are known to hold no newline
	readErr  error // why there is no more input
}

func newLineReader(input io.Reader, maxLine int) *lineReader {
	return &lineReader{input: input, maxLine: maxLine, buf: make([]byte, 0, readSize)}
}

// next returns a line without its newline, valid until the next call. It returns an error,
// io.EOF at the end, only after every earlier line.
func (r *lineReader) next() ([]byte, error) {
	for {
		rest := r.buf[r.start:]
		newline := bytes.IndexByte(rest[r.searched:], '\n')
		length := len(rest)
		if newline >= 0 {
			length = r.searched + newline
		}
		switch {
		case length > r.maxLine:
			return nil, tooLong("line", r.maxLine)
		case newline >= 0:
			r.start, r.searched = r.start+length+1, 0
			return rest[:length], nil
		case r.readErr == nil:
			r.searched = length
			r.fill()
		case errors.Is(r.readErr, io.EOF) && length > 0:
			r.start, r.searched = len(r.buf), 0
			return rest, nil
		default:
			return nil, r.readErr
		}
	}
}

func tooLong(what string, limit int) error {
	return fmt.Errorf("the %s is longer than %s; --max-record-size sets the limit", what, formatSize(int64(limit)))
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
