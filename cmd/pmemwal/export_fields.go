package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// An exportKey stands for a key of a line. A struct would let a later "Data" replace "data",
// and a map of strings would keep every key that is not ours.
type exportKey int

const (
	keyOther exportKey = iota
	keyIndex
	keyGoIndex // as encoding/json gives a wal.Record
	keyData
	keyGoData
	keyGapFrom
	keyError
	keyCount
)

func keyNamed(name []byte) exportKey {
	switch string(name) {
	case "index":
		return keyIndex
	case "Index":
		return keyGoIndex
	case "data":
		return keyData
	case "Data":
		return keyGoData
	case "gap_from":
		return keyGapFrom
	case "error":
		return keyError
	}
	return keyOther
}

func (k *exportKey) UnmarshalText(text []byte) error {
	*k = keyNamed(text)
	return nil
}

// exportFields has the last value that a line gives each key, as valid JSON, or nil.
type exportFields [keyCount]json.RawMessage

func (f *exportFields) either(key, fallback exportKey) json.RawMessage {
	if f[key] != nil {
		return f[key]
	}
	return f[fallback]
}

var errNotARecord = errors.New(`want {"index":N,"data":"BASE64"} on each line, in UTF-8`)

// split leaves every unusual line, and so every refusal, to package json, which is many times slower.
func (f *exportFields) split(line []byte) error {
	if f.splitPlain(line) {
		return nil
	}
	var values map[exportKey]json.RawMessage
	if err := json.Unmarshal(line, &values); err != nil {
		if errors.As(err, new(*json.SyntaxError)) {
			return fmt.Errorf("%w: %w", errNotARecord, err)
		}
		return errNotARecord
	}
	for key := range keyCount {
		f[key] = values[key]
	}
	return nil
}

// splitPlain reports whether line is an object of only positive whole numbers and strings without escapes.
func (f *exportFields) splitPlain(line []byte) bool {
	rest, ok := cutMark(line, '{')
	for ok {
		var name, value []byte
		name, rest = cutPlainString(rest)
		rest, ok = cutMark(rest, ':')
		if name == nil || !ok {
			return false
		}
		value, rest = cutPlainString(rest)
		if value == nil {
			value, rest = cutPositiveNumber(rest)
		}
		if value == nil {
			return false
		}
		f[keyNamed(withoutQuotes(name))] = value
		rest, ok = cutMark(rest, ',')
		if !ok {
			return string(rest) == "}"
		}
	}
	return false
}

// cutMark drops mark, if it is next, and the spaces around it.
func cutMark(text []byte, mark byte) (rest []byte, found bool) {
	text = skipSpaces(text)
	if len(text) == 0 || text[0] != mark {
		return text, false
	}
	return skipSpaces(text[1:]), true
}

func skipSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

// cutPlainString returns the string without escapes that text begins with, in its quotes, or nil.
func cutPlainString(text []byte) (quoted, rest []byte) {
	if len(text) == 0 || text[0] != '"' {
		return nil, text
	}
	length := bytes.IndexByte(text[1:], '"')
	if length < 0 {
		return nil, text
	}
	quoted, rest = text[:length+2], text[length+2:]
	for _, char := range quoted {
		if char < ' ' || char == '\\' {
			return nil, text
		}
	}
	return quoted, rest
}

// cutPositiveNumber returns the digits that text begins with, or nil if there are none or the first is 0.
func cutPositiveNumber(text []byte) (digits, rest []byte) {
	length := 0
	for length < len(text) && '0' <= text[length] && text[length] <= '9' {
		length++
	}
	if length == 0 || text[0] == '0' {
		return nil, text
	}
	return text[:length], text[length:]
}

func withoutQuotes(quoted []byte) []byte { return quoted[1 : len(quoted)-1] }
