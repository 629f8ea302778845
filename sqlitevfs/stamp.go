package sqlitevfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/perm"
)

// stampSuffix is added to the link's path for the database's stamp, and to the WAL's for the stamps that it fits.
const stampSuffix = "-stamp"

// A stamp names a state of the database file. It is one word, which no crash tears.
// A missing or empty file holds zeros, the stamp of a database that has had no checkpoint from this WAL.
type stamp [8]byte

// fitting has the stamps of the database before, during and after a checkpoint, in any order, or one stamp three times.
type fitting [3]stamp

func only(s stamp) fitting { return fitting{s, s, s} }

func newStamp() (s stamp) {
	_, _ = rand.Read(s[:]) // it never fails
	return s
}

// readStamps returns what a file of either kind holds. The database's stamp is the first.
func readStamps(f *os.File) (stamps fitting, err error) {
	var data [len(stamps) * len(stamp{})]byte
	if _, err := f.ReadAt(data[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return stamps, err
	}
	for i := range stamps {
		stamps[i] = stamp(data[i*len(stamp{}):])
	}
	return stamps, nil
}

func stampsOf(path string) (fitting, error) {
	f, err := os.OpenFile(path+stampSuffix, os.O_RDONLY|perm.NoFollow, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return fitting{}, nil
	}
	if err != nil {
		return fitting{}, err
	}
	defer f.Close() //nolint:errcheck // only read
	return readStamps(f)
}

func writeStamps(f *os.File, stamps ...stamp) error {
	var data []byte
	for _, s := range stamps {
		data = append(data, s[:]...)
	}
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return datasync(f)
}

// checkFit fails if the database or its WAL comes from a copy that a checkpoint separates from the other.
func checkFit(link, wal string) error {
	for {
		before, beforeErr := stampsOf(link)
		fits, fitsErr := stampsOf(wal)
		after, afterErr := stampsOf(link)
		if err := errors.Join(beforeErr, fitsErr, afterErr); err != nil {
			return err
		}
		if slices.Contains(fits[:], before[0]) {
			return nil
		}
		if before == after { // else a checkpoint has come between the reads
			return fmt.Errorf("%w: %q belongs to an earlier or a later state of the database; restore both from the "+
				"same moment, or remove the link %q to go on without the commits in it", ErrWALDir, wal, link)
		}
	}
}

// tie keeps a WAL in WALDir and its database from being used with an older or a newer copy of the other.
// Only a checkpoint changes the database file, so commits need nothing. SQLite lets one run at a time.
//
// At any moment, and after any crash, the database's stamp is one that the WAL fits. The stamp changes before a
// checkpoint's first write, as an earlier copy of the WAL lacks frames that the database is about to hold. It changes
// again before the WAL can start over, as an earlier copy of the database lacks frames that the WAL is about to lose.
type tie struct {
	database, wal *os.File // their stamps
	begun         bool     // this connection's checkpoint may write
	final         stamp    // the database's, once that checkpoint is complete
}

func openTie(link, wal string, besideLink, besideWAL perm.Access) (*tie, error) {
	databaseStamp, err := openStamps(link, besideLink)
	if err != nil {
		return nil, err
	}
	walStamps, err := openStamps(wal, besideWAL)
	if err != nil {
		return nil, errors.Join(err, databaseStamp.Close())
	}
	return &tie{database: databaseStamp, wal: walStamps}, nil
}

// openStamps makes the directory durable too, since whoever made the file, or the link, may not have done so yet.
func openStamps(path string, allowed perm.Access) (*os.File, error) {
	f, err := allowed.OpenOrCreate(path + stampSuffix)
	if err != nil {
		return nil, err
	}
	if err := syncParent(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// begin precedes each write to the database file.
func (t *tie) begin() error {
	if t.begun {
		return nil
	}
	own, ownErr := readStamps(t.database)
	fits, fitsErr := readStamps(t.wal)
	if err := errors.Join(ownErr, fitsErr); err != nil {
		return err
	}
	kept := slices.Index(fits[:], own[0])
	if kept < 0 {
		return fmt.Errorf("%w: %q or %q has been overwritten while in use", ErrWALDir, t.database.Name(), t.wal.Name())
	}
	// An unfinished checkpoint may have died before its stamp was durable, and the one before is about to be dropped.
	if fits != only(own[0]) {
		if err := datasync(t.database); err != nil {
			return err
		}
	}
	// The present stamp keeps its place, so a torn write leaves it.
	during, final := newStamp(), newStamp()
	fits[(kept+1)%len(fits)] = during
	fits[(kept+2)%len(fits)] = final
	if err := writeStamps(t.wal, fits[:]...); err != nil {
		return err
	}
	if err := writeStamps(t.database, during); err != nil {
		return err
	}
	t.begun, t.final = true, final
	return nil
}

// finish follows the sync of a database file that holds all of the WAL.
func (t *tie) finish() error {
	t.begun = false
	if err := writeStamps(t.database, t.final); err != nil {
		return err
	}
	fits := only(t.final)
	return writeStamps(t.wal, fits[:]...)
}

// expectCheckpoint gives the next write new stamps. A checkpoint that a reader holds back is never finished.
func (t *tie) expectCheckpoint() {
	if t != nil {
		t.begun = false
	}
}

func (t *tie) close() error {
	if t == nil {
		return nil
	}
	return errors.Join(t.database.Close(), t.wal.Close())
}
