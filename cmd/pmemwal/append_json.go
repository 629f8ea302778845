package main

import (
	"bytes"
	"fmt"
	"math"
)

// maxJSONLine allows for escapes in a record's base64, and for keys that are not ours.
func maxJSONLine(maxRecordSize int) int {
	return int(min(3*int64(maxRecordSize)+1<<20, math.MaxInt-1))
}

// An importer appends records at the indexes that they name.
type importer struct {
	sink
	maxRecordSize int
	buffer        []byte // for each record in turn, as a sink keeps none
}

func (im *importer) add(line []byte) error {
	// Files that were joined may each have begun with a byte order mark.
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
	if len(line) == 0 {
		return nil
	}
	record, err := parseExported(line, im.buffer)
	im.buffer = record.Data
	next := im.tally().Next
	switch {
	case err != nil:
		return err
	case len(record.Data) > im.maxRecordSize:
		return tooLong("record", im.maxRecordSize)
	case record.Index < next:
		return fmt.Errorf("index %d does not follow: the log's next is %d", record.Index, next)
	case record.Index > next:
		if err := im.jumpTo(record); err != nil {
			return err
		}
	}
	return im.append(record.Data)
}

func (a *appender) jumpTo(record exported) error {
	if err := a.checkJump(record); err != nil {
		return err
	}
	return a.moveTo(record.Index)
}

// checkJump fails if records may be missing from the input before this one.
func (a *appender) checkJump(record exported) error {
	first, next := a.log.Bounds()
	empty := first == next && a.Records == 0
	missing := span{a.Next, record.Index}
	if record.gapFrom != 0 {
		missing.Next = min(missing.Next, record.gapFrom)
	}
	if empty || a.allowsGaps || missing.Next <= missing.First {
		return nil
	}
	return fmt.Errorf("the input lacks %s; append what is missing first, or give --allow-gaps", missing.records())
}

// moveTo makes index the next. A new log just starts there.
func (a *appender) moveTo(index uint64) error {
	isNew := a.Next == 1
	move := a.log.Skip
	if isNew {
		move = a.log.Reset
	}
	if err := move(index); err != nil {
		return err
	}
	if !isNew {
		a.warn("left a gap: " + span{a.Next, index}.indexes())
	}
	if a.Records == 0 {
		a.First = index
	}
	a.Next = index
	return nil
}
