package main

import (
	"encoding/binary"
	"errors"
)

type operation byte

const (
	opSet    operation = 'S'
	opDelete operation = 'D'
)

var errMalformed = errors.New("not in kvstore's format")

// change is one record of the log:
//
//	| op (1) | key length (uvarint) | key | value |
type change struct {
	op         operation
	key, value string
}

func (c change) encode() []byte {
	record := make([]byte, 0, 1+binary.MaxVarintLen64+len(c.key)+len(c.value))
	record = append(record, byte(c.op))
	record = appendString(record, c.key)
	return append(record, c.value...)
}

func decodeChange(record []byte) (change, error) {
	if len(record) == 0 {
		return change{}, errMalformed
	}
	op := operation(record[0])
	key, value, ok := cutString(record[1:])
	if !ok || (op != opSet && op != opDelete) {
		return change{}, errMalformed
	}
	return change{op: op, key: key, value: string(value)}, nil
}

// appendString appends the length of s, then s.
func appendString(buf []byte, s string) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(s))), s...)
}

// cutString undoes appendString.
func cutString(buf []byte) (s string, rest []byte, ok bool) {
	length, n := binary.Uvarint(buf)
	if n <= 0 || length > uint64(len(buf)-n) {
		return "", nil, false
	}
	buf = buf[n:]
	return string(buf[:length]), buf[length:], true
}
