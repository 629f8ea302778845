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
	name := segmentSyntax.FindStringSubmatch(names[0])[1]
	at, ok := a.segmentSize.start(name)
	if !ok {
		return at, false, fmt.Errorf("%s is no name for a segment of %d bytes", a.path(name), a.segmentSize)
	}
	switch {
	case slices.Contains(names, name):
		at.lsn, err = at.lsn+a.segmentSize.bytes(), a.checkFinished(name)
	case slices.Contains(names, name+gzipSuffix):
		at.lsn, err = at.lsn+a.segmentSize.bytes(), a.checkFinishedGzip(name+gzipSuffix)
	case slices.Contains(names, name+partialSuffix):
		err = a.checkPartial(name + partialSuffix)
	}
	if err != nil {
		return at, false, err
	}
	// The last writer may have been killed between a rename and its sync.
	return at, true, a.dir.Sync()
}

// segments lists the segments that we can read, with the newest timeline's last one first.
func (a *archive) segments() (names []string, err error) {
	entries, err := os.ReadDir(a.dir.Name())
	var newestLZ4 string
	for _, entry := range slices.Backward(entries) {
		switch match := segmentSyntax.FindStringSubmatch(entry.Name()); {
		case match == nil:
		case match[2] == ".lz4":
			newestLZ4 = max(newestLZ4, match[1])
		default:
			names = append(names, entry.Name())
		}
	}
	if newestLZ4 != "" && (len(names) == 0 || names[0] < newestLZ4) {
		return nil, fmt.Errorf("the newest segment, %s, is compressed with lz4; decompress it", a.path(newestLZ4))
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

// systemOf returns zeros for a file that ends too soon.
func (a *archive) systemOf(name string) (system []byte, err error) {
	var header []byte
	if strings.Contains(name, gzipSuffix) {
		header, _, err = a.gunzip(name, systemEnd)
	} else {
		header, err = a.readHeader(name)
	}
	if len(header) < systemEnd {
		header = make([]byte, systemEnd)
	}
	return header[systemOffset:], err
}

func (a *archive) readHeader(name string) ([]byte, error) {
	f, err := os.Open(a.path(name))
	if err != nil {
		return nil, err
	}
	header, err := io.ReadAll(io.LimitReader(f, systemEnd))
	return header, errors.Join(err, f.Close())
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

func (a *archive) checkFinishedGzip(name string) error {
	switch wal, flaw, err := a.gunzip(name, int64(a.segmentSize)+1); {
	case err != nil:
		return err
	case flaw != nil:
		return fmt.Errorf("%s is damaged: %w", a.path(name), flaw)
	case len(wal) != int(a.segmentSize):
		return fmt.Errorf("%s does not decompress to the %d bytes of the server's segments", a.path(name), a.segmentSize)
	}
	return syncFile(a.path(name))
}

// checkPartial lets a short file pass. It is set aside only once the server sends its WAL.
func (a *archive) checkPartial(name string) error {
	info, err := os.Stat(a.path(name))
	if err == nil && info.Size() > int64(a.segmentSize) {
		return a.wrongSize(name, info.Size())
	}
	return err
}

func (a *archive) wrongSize(name string, size int64) error {
	return fmt.Errorf("%s has %d bytes, and the server's segments have %d", a.path(name), size, a.segmentSize)
}

func allZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }
