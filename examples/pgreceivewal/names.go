package main

import (
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
)

const partialSuffix = ".partial"

// position is a place in a cluster's WAL.
type position struct {
	timeline uint32
	lsn      pglogrepl.LSN
}

// cluster is what a server's segment files depend on.
type cluster struct {
	system      uint64
	segmentSize segmentSize
	mode        fs.FileMode
}

// segmentSize is a power of two from 1 MiB to 1 GiB.
type segmentSize int64

func (s segmentSize) bytes() pglogrepl.LSN { return pglogrepl.LSN(s) }

var sizeSyntax = regexp.MustCompile(`^(\d{1,4})([MG])B$`)

// parseSegmentSize reads the answer to SHOW wal_segment_size.
func parseSegmentSize(text string) (segmentSize, error) {
	var size int64
	if match := sizeSyntax.FindStringSubmatch(text); match != nil {
		size, _ = strconv.ParseInt(match[1], 10, 64) // only digits match
		if size <<= 20; match[2] == "G" {
			size <<= 10
		}
	}
	if size == 0 || size > 1<<30 || size&(size-1) != 0 {
		return 0, fmt.Errorf("the server's wal_segment_size %q is not a power of two from 1MB to 1GB", text)
	}
	return segmentSize(size), nil
}

// name returns the name of the segment that holds at: its timeline, the upper half of its LSN, and
// its number within that 4 GiB.
func (s segmentSize) name(at position) string {
	return fmt.Sprintf("%08X%08X%08X", at.timeline, uint32(at.lsn>>32), uint32(at.lsn)/uint32(s))
}

// segmentSyntax matches what pg_receivewal writes, with or without compression.
var segmentSyntax = regexp.MustCompile(`^([0-9A-F]{24})(\.gz|\.lz4)?(\.partial)?$`)

// start is the inverse of name.
func (s segmentSize) start(name string) (at position, ok bool) {
	var high, number uint64
	_, err := fmt.Sscanf(name, "%08X%08X%08X", &at.timeline, &high, &number)
	at.lsn = pglogrepl.LSN(high<<32 | number*uint64(s))
	return at, err == nil && at.timeline > 0 && s.name(at) == name
}

func historyName(timeline uint32) string { return fmt.Sprintf("%08X.history", timeline) }

// successor returns where the timeline after old begins. A history has a line for each ancestor of
// its own timeline, with that ancestor's number and end.
func successor(history []byte, old, own uint32) (next position, ok bool) {
	for line := range strings.Lines(string(history)) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch end, err := parsePosition(fields[0], fields[1]); {
		case err != nil: // a comment
		case ok:
			return position{end.timeline, next.lsn}, true
		case end.timeline == old:
			next, ok = position{own, end.lsn}, true
		}
	}
	return next, ok
}
