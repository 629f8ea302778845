package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/pmemkit/pmem/wal"
)

// An exported record is a line of dump --json.
type exported struct {
	wal.Record
	gapFrom uint64 // where the gap that ends at this record begins, or 0
}

func (e exported) appendTo(line []byte) []byte {
	line = append(line, `{"index":`...)
	line = strconv.AppendUint(line, e.Index, 10)
	line = append(line, `,"data":"`...)
	line = base64.StdEncoding.AppendEncode(line, e.Data)
	if e.gapFrom != 0 {
		return fmt.Appendf(line, `","gap_from":%d}`, e.gapFrom)
	}
	return append(line, `"}`...)
}

// exportFailure is the last line of a dump that has failed.
type exportFailure struct {
	Error string `json:"error"`
}

// parseExported may put the record's data in buffer. It returns short errors, however long the line is.
func parseExported(line, buffer []byte) (e exported, err error) {
	var fields exportFields
	if err := fields.split(line); err != nil {
		return e, err
	}
	index := fields.either(keyIndex, keyGoIndex)
	if index == nil && fields[keyError] != nil {
		var reason string
		_ = json.Unmarshal(fields[keyError], &reason) // the line is refused with or without one
		return e, fmt.Errorf("the export is not whole, as its dump failed: %.200q", reason)
	}
	if e.Index, err = parseIndex("index", index); err != nil {
		return e, err
	}
	if mark := fields[keyGapFrom]; mark != nil {
		if e.gapFrom, err = parseIndex("gap_from", mark); err != nil {
			return e, err
		}
	}
	e.Data, err = parseData(fields.either(keyData, keyGoData), buffer)
	return e, err
}

// parseIndex also takes "7" and 7.0, which other programs make of 7.
func parseIndex(key string, value json.RawMessage) (uint64, error) {
	digits := bytes.TrimSuffix(bytes.Trim(value, `"`), []byte(".0"))
	index, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil || index == 0 || index == math.MaxUint64 {
		return 0, fmt.Errorf("%q is missing, or is not a whole number from 1 to %d", key, uint64(math.MaxUint64-1))
	}
	return index, nil
}

func parseData(value json.RawMessage, buffer []byte) ([]byte, error) {
	if !bytes.HasPrefix(value, []byte(`"`)) {
		return nil, errors.New(`"data" is missing, or is not a string; an empty record has "data":""`)
	}
	if data, err := base64.StdEncoding.AppendDecode(buffer[:0], withoutQuotes(value)); err == nil {
		return data, nil
	}
	var data []byte // the string may have escapes
	if err := json.Unmarshal(value, &data); err != nil {
		return nil, fmt.Errorf(`"data" is not base64: %w`, err)
	}
	return data, nil
}
