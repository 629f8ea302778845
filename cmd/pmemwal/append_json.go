package main

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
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
	*appender
	cmd *cobra.Command
	inputForm
}

func (im importer) add(line []byte) error {
	// Files that were joined may each have begun with a byte order mark.
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
	if len(line) == 0 {
		return nil
	}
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
	return im.append(record.Data)
}

// moveTo makes index the next. A new log just starts there, and so keeps the first format version.
func (im importer) moveTo(index uint64) error {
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
