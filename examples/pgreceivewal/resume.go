package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// A segment starts with a header that has, in the server's byte order:
//
//	0     24                  32
//	+-----+-------------------+-----+
//	| ... | system identifier | ... |
//	+-----+-------------------+-----+
const (
	systemOffset = 24
	systemEnd    = 32
)

// resume checks that the directory is c's, and returns the start of the first segment that is not
// finished, if it has any segment. All that precedes that is durable.
func (a *archive) resume(c cluster) (at position, found bool, err error) {
	a.cluster = c
	names, err := a.segments()
	if err != nil || len(names) == 0 {
		return at, false, err
	}
	if err := a.checkSystem(names); err != nil {
		return at, false, err
	}
	name, partial := strings.CutSuffix(names[0], partialSuffix)
	if partial && slices.Contains(names, name) {
		partial = false
	}
	at, ok := a.segmentSize.start(name)
	if !ok {
		return at, false, fmt.Errorf("%s is no name for a segment of %d bytes", a.path(name), a.segmentSize)
	}
	if partial {
		err = a.checkPartial(name + partialSuffix)
	} else {
		at.lsn += a.segmentSize.bytes()
		err = a.checkFinished(name)
	}
	if err != nil {
		return at, false, err
	}
	// The last writer may have been killed between a rename and its sync.
	return at, true, a.dir.Sync()
}

// segments lists the segments, with the newest timeline's last one first.
func (a *archive) segments() (names []string, err error) {
	entries, err := os.ReadDir(a.dir.Name())
	for _, entry := range slices.Backward(entries) {
		switch match := segmentSyntax.FindStringSubmatch(entry.Name()); {
		case match == nil:
		case match[2] == "":
			names = append(names, entry.Name())
		// An older one is never read, nor is one that is still being compressed.
		case len(names) == 0 && !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == match[1] }):
			return nil, fmt.Errorf("the newest segment, %s, is compressed; decompress it", a.path(entry.Name()))
		}
	}
	return names, err
}

// checkSystem goes by the newest segment that has been written to.
func (a *archive) checkSystem(names []string) error {
	for _, name := range names {
		system, err := a.systemOf(name)
		switch {
		case err != nil:
			return err
		case binary.LittleEndian.Uint64(system) == a.system || binary.BigEndian.Uint64(system) == a.system:
			return nil
		case !allZero(system):
			return fmt.Errorf("%s belongs to another cluster: its system identifier is %d, and the server's is %d",
				a.path(name), binary.NativeEndian.Uint64(system), a.system)
		}
	}
	return nil
}

func (a *archive) systemOf(name string) ([]byte, error) {
	f, err := os.Open(a.path(name))
	if err != nil {
		return nil, err
	}
	header := make([]byte, systemEnd)
	if _, err = f.ReadAt(header, 0); errors.Is(err, io.EOF) {
		err = nil
	}
	return header[systemOffset:], errors.Join(err, f.Close())
}

func (a *archive) checkFinished(name string) error {
	info, err := os.Stat(a.path(name))
	if err != nil {
		return err
	}
	if info.Size() != int64(a.segmentSize) {
		return a.wrongSize(name, info.Size())
	}
	return syncFile(a.path(name))
}

// checkPartial lets a short file pass only if it has no WAL, as when pg_receivewal dies while padding it.
func (a *archive) checkPartial(name string) error {
	info, err := os.Stat(a.path(name))
	if err != nil || info.Size() == int64(a.segmentSize) {
		return err
	}
	system, err := a.systemOf(name)
	if err == nil && (!allZero(system) || info.Size() > int64(a.segmentSize)) {
		err = a.wrongSize(name, info.Size())
	}
	return err
}

func (a *archive) wrongSize(name string, size int64) error {
	return fmt.Errorf("%s has %d bytes, and the server's segments have %d", a.path(name), size, a.segmentSize)
}

func allZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }
