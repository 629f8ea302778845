package main

import (
	"bytes"
	"fmt"
	"math"

	"github.com/spf13/cobra"
)

// maxJSONLine allows for escapes in a record's base64, and for keys that are not ours.
func maxJSONLine(maxRecordSize int) int {
	return int(min(3*int64(maxRecordSize)+1<<20, math.MaxInt-1))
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
	record, err := parseExported(line)
	switch {
	case err != nil:
		return err
	case len(record.Data) > im.maxRecordSize:
		return tooLong("record", im.maxRecordSize)
	case record.Index < im.Next:
		return fmt.Errorf("index %d does not follow: the log's next is %d", record.Index, im.Next)
	case record.Index > im.Next:
		if err := im.checkJump(record); err != nil {
			return err
		}
		if err := im.moveTo(record.Index); err != nil {
			return err
		}
	}
	return im.append(record.Data)
}

// checkJump fails if records may be missing from the input before this one.
func (im importer) checkJump(record exported) error {
	first, next := im.log.Bounds()
	empty := first == next && im.Records == 0
	missing := span{im.Next, record.Index}
	if record.gapFrom != 0 {
		missing.Next = min(missing.Next, record.gapFrom)
	}
	if empty || im.allowsGaps || missing.Next <= missing.First {
		return nil
	}
	return fmt.Errorf("the input lacks %s; append what is missing first, or give --allow-gaps", missing.records())
}

// moveTo makes index the next. A new log just starts there.
func (im importer) moveTo(index uint64) error {
	isNew := im.Next == 1
	move := im.log.Skip
	if isNew {
		move = im.log.Reset
	}
	if err := move(index); err != nil {
		return err
	}
	if !isNew {
		warn(im.cmd, "left a gap: "+span{im.Next, index}.indexes())
	}
	if im.Records == 0 {
		im.First = index
	}
	im.Next = index
	return nil
}
