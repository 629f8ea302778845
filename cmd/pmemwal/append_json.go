package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

// maxJSONLine allows for escapes in a record's base64, and for keys that are not ours.
func maxJSONLine(maxRecordSize int) int {
	return int(min(3*int64(maxRecordSize)+1<<20, math.MaxInt-1))
}

// parseRecord reads a line of dump --json.
func parseRecord(line []byte) (wal.Record, error) {
	var (
		fields map[string]json.RawMessage // a struct would let a later "Data" replace "data"
		number json.Number
		data   *[]byte
	)
	err := json.Unmarshal(line, &fields)
	err = cmp.Or(err, json.Unmarshal(field(fields, "index", "Index"), &number), json.Unmarshal(field(fields, "data", "Data"), &data))
	index, indexErr := strconv.ParseUint(strings.TrimSuffix(number.String(), ".0"), 10, 64)
	switch {
	case errors.As(err, new(base64.CorruptInputError)):
		err = fmt.Errorf(`"data" is not base64: %w`, err)
	case err != nil:
		err = fmt.Errorf(`want {"index":N,"data":"BASE64"} on each line, in UTF-8: %w`, err)
	case indexErr != nil || index == 0 || index == math.MaxUint64:
		err = fmt.Errorf(`"index" is missing, or is not a whole number from 1 to %d`, uint64(math.MaxUint64-1))
	case data == nil:
		err = errors.New(`"data" is missing or null; an empty record has "data":""`)
	default:
		return wal.Record{Index: index, Data: *data}, nil
	}
	return wal.Record{}, err
}

// field returns the value of the first of the keys that is there, or null.
func field(fields map[string]json.RawMessage, keys ...string) json.RawMessage {
	for _, key := range keys {
		if value, ok := fields[key]; ok {
			return value
		}
	}
	return json.RawMessage("null")
}

// An importer appends records at the indexes that they name.
type importer struct {
	cmd           *cobra.Command
	log           *wal.Log
	maxRecordSize int
	appended      // with those that are only queued
}

// appendJSON returns the durable records, and with an error the number of the line that met it.
func appendJSON(cmd *cobra.Command, log *wal.Log, lines *lineReader, maxRecordSize int) (result appended, line int64, err error) {
	im := importer{cmd: cmd, log: log, maxRecordSize: maxRecordSize}
	_, im.Next = log.Bounds()
	im.First = im.Next
	line, err = im.addLines(lines)
	if waitErr := log.WaitDurable(context.Background(), im.Next-1); !errors.Is(err, wal.ErrFailed) {
		err = errors.Join(err, waitErr)
	}
	if _, durable := log.Bounds(); durable < im.Next { // no gap follows them, as Skip commits
		im.Records, im.Next = im.Records-int64(im.Next-durable), durable
	}
	return im.appended, line, err
}

func (im *importer) addLines(lines *lineReader) (number int64, err error) {
	for number = 1; ; {
		batch, err := lines.next()
		if errors.Is(err, io.EOF) {
			return number, nil
		}
		if err != nil {
			return number, err
		}
		for _, line := range batch {
			// Files that were joined may each have begun with a byte order mark.
			if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 {
				if err := im.add(line); err != nil {
					return number, err
				}
			}
			number++
		}
	}
}

func (im *importer) add(line []byte) error {
	record, err := parseRecord(line)
	switch {
	case err != nil:
	case len(record.Data) > im.maxRecordSize:
		err = fmt.Errorf("the record is longer than %s; --max-record-size sets the limit", formatSize(int64(im.maxRecordSize)))
	case record.Index < im.Next:
		err = fmt.Errorf("index %d does not follow: the log's next is %d", record.Index, im.Next)
	case record.Index > im.Next:
		err = im.moveTo(record.Index)
	}
	if err != nil {
		return err
	}
	if _, err = im.log.AppendAsync(record.Data); err == nil {
		im.Next, im.Records = im.Next+1, im.Records+1
	}
	return err
}

// moveTo makes index the next. A new log just starts there, and so keeps the first format version.
func (im *importer) moveTo(index uint64) error {
	move := im.log.Skip
	if im.Next == 1 {
		move = im.log.Reset
	}
	if err := move(index); err != nil {
		return err
	}
	if im.Next > 1 {
		warn(im.cmd, "left a gap: "+span{im.Next, index}.indexes())
	}
	if im.Next = index; im.Records == 0 {
		im.First = index
	}
	return nil
}
