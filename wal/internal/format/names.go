package format

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The files of a log's directory, beside its segments.
const (
	ControlName    = "control"
	NewControlName = "control.new"
	LockName       = "lock"
	NewLockName    = "lock.new"
	// PartialName is in a directory that a backup is filling.
	PartialName = "backup.partial"

	reserveName   = "reserve"
	segmentSuffix = ".wal"
	freeSuffix    = ".free"
)

// ReserveName returns the name of the nth file that only holds disk space.
func ReserveName(n uint64) string {
	if n == 0 {
		return reserveName
	}
	return fmt.Sprintf("%s-%d", reserveName, n)
}

// ReserveNumber returns the n of which name is the ReserveName, if it is one.
func ReserveNumber(name string) (uint64, bool) {
	n, _ := strconv.ParseUint(strings.TrimPrefix(name, reserveName+"-"), 10, 64)
	return n, name == ReserveName(n)
}

// IsKeptName reports whether name is that of a directory in which a repair, a salvage or an update has kept files.
func IsKeptName(name string) bool {
	kind, numbers, _ := strings.Cut(name, "-")
	return (kind == "cut" || kind == "salvage") && numbers != "" && strings.Trim(numbers, "0123456789-") == ""
}

// LogID tells one log's files from another's.
type LogID [16]byte

func (id LogID) String() string { return hex.EncodeToString(id[:]) }

// SegmentName returns the name of the segment with the given sequence number.
func (id LogID) SegmentName(sequence uint64) string { return id.name(sequence, segmentSuffix) }

// FreeName returns the name of the nth file to wait for recycling.
func (id LogID) FreeName(n uint64) string { return id.name(n, freeSuffix) }

func (id LogID) name(n uint64, suffix string) string { return fmt.Sprintf("%s-%016x%s", id, n, suffix) }

// Sequence returns the sequence number of name, if it is one of this log's segments.
func (id LogID) Sequence(name string) (uint64, bool) { return id.number(name, segmentSuffix) }

// Sequences returns the sequence numbers of this log's segments among sorted names, in order.
func (id LogID) Sequences(names []string) (sequences []uint64) {
	for _, name := range names {
		if sequence, ours := id.Sequence(name); ours {
			sequences = append(sequences, sequence)
		}
	}
	return sequences
}

// FreeNumber returns the n of which name is the FreeName, if it is one.
func (id LogID) FreeNumber(name string) (uint64, bool) { return id.number(name, freeSuffix) }

// IsFree reports whether name is a FreeName of this log.
func (id LogID) IsFree(name string) bool {
	_, ok := id.number(name, freeSuffix)
	return ok
}

func (id LogID) number(name, suffix string) (uint64, bool) {
	rest, ours := strings.CutPrefix(name, id.String()+"-")
	digits, suffixed := strings.CutSuffix(rest, suffix)
	if !ours || !suffixed || len(digits) != 16 || digits != strings.ToLower(digits) {
		return 0, false
	}
	n, err := strconv.ParseUint(digits, 16, 64)
	return n, err == nil
}

// IsSegmentName reports whether name is that of a segment of any log.
func IsSegmentName(name string) bool {
	_, ok := LogOf(name)
	return ok
}

// LogOf returns the log of which name is a segment.
func LogOf(name string) (id LogID, ok bool) {
	if len(name) < 2*len(id) {
		return id, false
	}
	if _, err := hex.Decode(id[:], []byte(name[:2*len(id)])); err != nil {
		return id, false
	}
	_, ok = id.Sequence(name)
	return id, ok
}

// ForeignLog returns the first of names that looks like part of another program's log, and
// which program that would be.
func ForeignLog(names []string) (name, program string) {
	if !slices.ContainsFunc(names, func(name string) bool { return name != LockName }) {
		return "", ""
	}
	for _, known := range []struct{ pattern, program string }{
		{`^[0-9a-f]{16}-[0-9a-f]{16}\.wal$`, "etcd"},
		{`^(\d{20}-[0-9a-f]{16}\.wal|wal-meta\.db)$`, "hashicorp/raft-wal"},
		{`^raft\.db$`, "raft-boltdb"},
		{`^\d{20}(\.START|\.END)?$`, "tidwall/wal"},
		{`^\d{6,}\.log$`, "Pebble, RocksDB, LevelDB or Kafka"},
		{`^\d{8}$`, "Prometheus"},
		{`^[0-9A-F]{24}(\.partial)?$`, "PostgreSQL"},
		{`^[^.].*\.wal$`, "another program"},
	} {
		pattern := regexp.MustCompile(known.pattern)
		for _, name := range names {
			if pattern.MatchString(name) {
				return name, known.program
			}
		}
	}
	return "", ""
}
