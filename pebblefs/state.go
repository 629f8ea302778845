package pebblefs

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// The fields with which a record of the manifest begins, in this order, if it has them.
const (
	comparerField  = 1
	unflushedField = 2
)

// state is what Pebble's own files say of a database's WAL, whoever opened it last.
// Pebble numbers its files of all kinds from one counter.
type state struct {
	exists       bool
	manifestPath string
	manifest     uint64   // the manifest's number
	options      uint64   // the number of the options file, which is the last that an Open makes; 0 if there is none
	walDirs      []string // where that Open put the WAL: the primary directory, and then any secondary
	unflushed    uint64   // WALs below this number are in tables; readUnflushed sets it
}

func readState(home wal.Dir) (*state, error) {
	database, err := pebble.Peek(home.Dirname, home.FS)
	if err != nil {
		return nil, err
	}
	s := &state{exists: database.Exists, manifestPath: database.ManifestFilename}
	if !s.exists || database.OptionsFilename == "" {
		return s, nil
	}
	s.manifest = fileNumber(database.ManifestFilename)
	s.options = fileNumber(database.OptionsFilename)
	text, err := readFile(home.FS, database.OptionsFilename)
	s.walDirs = parseWALDirs(home.Dirname, string(text))
	return s, err
}

func fileNumber(path string) uint64 {
	number, _ := strconv.ParseUint(path[strings.LastIndexByte(path, '-')+1:], 10, 64) // Pebble has parsed it
	return number
}

func parseWALDirs(home, options string) []string {
	dirs := []string{home}
	for line := range strings.Lines(options) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "wal_dir":
			dirs[0] = cmp.Or(resolve(home, value), home)
		case "secondary_dir":
			dirs = append(dirs, resolve(home, value))
		}
	}
	return dirs
}

// uses reports whether the last Open put WALs in dir.
func (s *state) uses(dir string) bool {
	return slices.ContainsFunc(s.walDirs, func(used string) bool { return sameDir(used, dir) })
}

func (s *state) usesOnly(dir string) bool {
	return !slices.ContainsFunc(s.walDirs, func(used string) bool { return !sameDir(used, dir) })
}

func (s *state) hasFailover() bool { return len(s.walDirs) > 1 }

// isFirst reports whether recovery begins with this WAL. After a flush the manifest names it. Until then the manifest
// has a lower number, and the WAL is the one that Open made before the options file.
func (s *state) isFirst(log wal.LogicalLog) bool {
	return s.unflushed <= uint64(log.Num) && uint64(log.Num) <= max(s.unflushed, s.options)
}

// mayBeOpening reports whether an Open may have been cut short after it flushed the WALs, into a new manifest.
func (s *state) mayBeOpening() bool { return s.options < s.unflushed && s.unflushed < s.manifest }

func (s *state) readUnflushed(fs vfs.FS) error {
	f, err := fs.Open(s.manifestPath)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // only read
	s.unflushed, err = parseUnflushed(f)
	if err != nil {
		return fmt.Errorf("read %q: %w", s.manifestPath, err)
	}
	return nil
}

// parseUnflushed ends a manifest where Pebble does, at the first record that is not whole.
func parseUnflushed(manifest io.Reader) (unflushed uint64, err error) {
	records, fields := record.NewReader(manifest, 0), bufio.NewReader(nil)
	for {
		var number uint64
		edit, err := records.Next()
		if err == nil {
			fields.Reset(edit)
			number, err = parseEdit(fields)
		}
		if errors.Is(err, io.EOF) || record.IsInvalidRecord(err) {
			return unflushed, nil
		}
		if err != nil {
			return 0, err
		}
		unflushed = cmp.Or(number, unflushed)
	}
}

// parseEdit reads a record to its end, and returns 0 if it leaves the first unflushed WAL as it was.
func parseEdit(fields *bufio.Reader) (unflushed uint64, err error) {
	field, err := binary.ReadUvarint(fields)
	if err == nil && field == comparerField {
		field, err = skipString(fields)
	}
	if err == nil && field == unflushedField {
		unflushed, err = binary.ReadUvarint(fields)
	}
	if err == nil || errors.Is(err, io.EOF) {
		_, err = io.Copy(io.Discard, fields)
	}
	return unflushed, err
}

func skipString(fields *bufio.Reader) (nextField uint64, err error) {
	length, err := binary.ReadUvarint(fields)
	if err != nil {
		return 0, err
	}
	if _, err := fields.Discard(int(min(length, maxFileSize))); err != nil {
		return 0, err
	}
	return binary.ReadUvarint(fields)
}
