package sqlitevfs

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/perm"
)

// birthplaceOffset is where a WAL's stamps are followed by the path at which it was made.
const birthplaceOffset = int64(len(fitting{}) * len(stamp{}))

// checkMissingLink refuses a database that has lost its link, but not its stamp, nor the WAL that fits it.
func (v *walVFS) checkMissingLink(usual, database string) error {
	own, wals, err := v.fittingWALs(usual)
	if err != nil {
		return err
	}
	// A copy may have had its WAL beside it. If plain SQLite has folded that in, it has removed the shared memory.
	isOpenCopy := own != stamp{} && exists(database+"-shm")
	for _, wal := range wals {
		if !isNamedFor(wal, usual) && !isOpenCopy {
			continue
		}
		info, err := os.Stat(wal)
		if err != nil || info.Size() == 0 {
			continue
		}
		if exists(usual) { // another connection has just made it
			return nil
		}
		return fmt.Errorf("%w: the link %q is missing; if no other SQLite has written to the database since, make it "+
			"again, to %q; or remove %q to go on without the commits there", ErrWALDir, usual, wal, usual+stampSuffix)
	}
	return nil
}

// acceptBeside checks a file that has taken a link's place. When both directories are copied, the link still names
// the original's WAL, which may have started over since.
func (v *walVFS) acceptBeside(usual string) error {
	if v.WALDir == "" || !exists(usual+stampSuffix) {
		return nil
	}
	_, wals, err := v.fittingWALs(usual)
	if err != nil {
		return err
	}
	header := readPart(usual, 0, walHeaderSize)
	isSource := func(wal string) bool { return bytes.Equal(header, readPart(wal, 0, walHeaderSize)) }
	// An original's WAL shows nothing, as it may have had its first commit since a sound copy was taken.
	copied := slices.IndexFunc(wals, isCopied)
	if copied >= 0 && !slices.ContainsFunc(wals, isSource) {
		return fmt.Errorf("%w: %q is not the WAL that fits the database's stamp; replace it with a copy of %q, or "+
			"remove %q if another SQLite has written to the database since",
			ErrWALDir, usual, wals[copied], usual+stampSuffix)
	}
	// Checkpoints from this WAL write no stamps, so the present one would soon be false.
	if os.Remove(usual+stampSuffix) != nil {
		return nil // another connection came first, or this one may only read
	}
	return syncParent(usual)
}

// fittingWALs returns the database's stamp, if it has the file, and the WALs in WALDir that fit it.
func (v *walVFS) fittingWALs(usual string) (own stamp, wals []string, err error) {
	if !exists(usual + stampSuffix) {
		return own, nil, nil
	}
	stamps, err := stampsOf(usual)
	if err != nil {
		return own, nil, err
	}
	own = stamps[0]
	entries, err := os.ReadDir(v.WALDir)
	if os.IsPermission(err) { // a shared directory need not let its users list it
		return own, nil, nil
	}
	for _, entry := range entries {
		name, isStamp := strings.CutSuffix(entry.Name(), stampSuffix)
		wal := filepath.Join(v.WALDir, name)
		if !isStamp || name == filepath.Base(usual) || !entry.Type().IsRegular() {
			continue
		}
		if own == (stamp{}) && !strings.HasPrefix(name, shortName(usual)) { // all WALs begin with zeros
			continue
		}
		fits, err := stampsOf(wal) // another user's cannot be read
		if err == nil && slices.Contains(fits[:], own) {
			wals = append(wals, wal)
		}
	}
	return own, wals, err
}

// isCopied reports whether a WAL is elsewhere than where it was made.
func isCopied(wal string) bool {
	const longestPath = 4096
	birthplace := string(readPart(wal+stampSuffix, birthplaceOffset, longestPath))
	return birthplace != "" && birthplace != wal
}

// readPart returns as much as can be read.
func readPart(path string, offset, length int64) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|perm.NoFollow, 0)
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // only read
	data, _ := io.ReadAll(io.NewSectionReader(f, offset, length))
	return data
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
