package crashtest

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
)

const (
	segmentSize = 64 << 10
	logDir      = "data/log"
)

var quiet = slog.New(slog.DiscardHandler)

// digest stands for some bytes: their length and checksum.
type digest uint64

func digestOf(b []byte) digest { return digest(len(b))<<32 | digest(crc32.ChecksumIEEE(b)) }

// contents is what a log holds.
type contents struct {
	First   uint64
	Records []digest
	Meta    map[string]digest
}

func (c contents) next() uint64 { return c.First + uint64(len(c.Records)) }

// model is a log with calls that may not be durable yet. Its slices and maps are never changed.
type model struct {
	Log      contents
	Durable  uint64     // the index after the last record that must survive
	CallEnds []uint64   // the indexes that follow each later call
	Loose    [][]digest // failed calls, which may follow in any order
	Porous   bool       // from Durable on, records may have become gaps, and calls may be cut
}

func (m model) admits(got contents) error {
	want, next := m.Log, got.next()
	shared := min(len(want.Records), len(got.Records))
	if m.Porous {
		want.Records = slices.Clone(want.Records)
		for i, record := range got.Records[:shared] {
			if record == noRecord && got.First+uint64(i) >= m.Durable {
				want.Records[i] = noRecord
			}
		}
	}
	switch {
	case got.First != want.First:
		return fmt.Errorf("the first index is %d, not %d", got.First, want.First)
	case next < m.Durable:
		return fmt.Errorf("records %d to %d are lost", next, m.Durable-1)
	case !slices.Equal(got.Records[:shared], want.Records[:shared]):
		return errors.New("a record is not the one that was appended")
	case next > want.next() && !madeOf(got.Records[shared:], m.Loose):
		return fmt.Errorf("records %d to %d should not exist", want.next(), next-1)
	case next > m.Durable && next <= want.next() && !m.Porous && !slices.Contains(m.CallEnds, next):
		return fmt.Errorf("the log ends inside a call, at %d", next)
	case !maps.Equal(got.Meta, want.Meta):
		return fmt.Errorf("the meta is %x, not %x", got.Meta, want.Meta)
	}
	return nil
}

// madeOf reports whether records are some of the calls, each whole and used once.
func madeOf(records []digest, calls [][]digest) bool {
	for i, call := range calls {
		if len(call) <= len(records) && slices.Equal(call, records[:len(call)]) &&
			madeOf(records[len(call):], slices.Concat(calls[:i], calls[i+1:])) {
			return true
		}
	}
	return len(records) == 0
}

// durableTo returns m with the records before next known to be durable.
func (m model) durableTo(next uint64) model {
	m.Durable = max(m.Durable, min(next, m.Log.next()))
	return m
}

// settled returns the model of a log that is all durable.
func settled(c contents) model { return model{Log: c, Durable: c.next()} }

// logExpectation is the promises of package wal.
type logExpectation struct {
	Volume  string
	Exists  bool              // an Open has returned
	Models  []model           // the log must be one of these
	Damaged bool              // no Repair or Salvage has returned since the damage
	Salvage *salvaging        // nil if the damage is for Repair
	Kept    map[string]digest // the files that either must keep
	Rescued []byte            // a record that a cut must keep too, as one from the buffer
	Erased  *erasure          // nil unless a Purge has returned

	Owner      string
	Lockless   bool  // it is a backup, and needs room for a lock file
	Labelled   bool  // a segment names the owner
	RolledBack *bool // nil if it may be either

	Buffered bool   // the log may have a buffer
	Vacant   string // the volume of a buffer that any log must be able to take
}

func (e logExpectation) admits(got contents) error {
	var errs []error
	for _, m := range e.Models {
		err := m.admits(got)
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return fmt.Errorf("the log holds [%d, %d): %w", got.First, got.next(), errors.Join(errs...))
}

func (e logExpectation) check(c crash) error {
	if c.recovered != nil && *c.recovered != nil && e.Erased == nil && !e.Damaged && e.Kept == nil && e.Salvage == nil && e.Vacant == "" && e.Owner == "" && e.RolledBack == nil {
		return e.admits(**c.recovered)
	}
	rng := rand.New(rand.NewPCG(c.Seed, 0))
	m := crashsim.BootLasting(c.Root, c.State, c.Seed)
	defer m.Unmount()
	dir := m.Path(e.Volume, logDir)
	options := wal.Options{Method: pickMethod(rng, e.Volume), SegmentSize: segmentSize, MustExist: e.Exists, Owner: e.Owner, Logger: quiet}
	m.SetFree(e.Volume, -1)
	err := errors.Join(e.Erased.check(m, dir), e.checkVacant(m), e.checkIdentity(dir))
	switch {
	case err != nil:
	case e.Damaged && e.Salvage != nil:
		err = e.checkSalvaged(dir)
	case e.Damaged:
		err = e.checkDamaged(dir, options)
	case e.Salvage != nil:
		err = e.checkSound(dir)
	}
	if err != nil {
		return err
	}
	if e.Exists && rng.IntN(16) == 0 {
		if err := e.checkUnopened(dir); err != nil {
			return err
		}
	}
	if e.Buffered && rng.IntN(3) == 0 {
		options.BufferPath, options.BufferSize = ringPath(m, pickRing(rng, m)), ringSize
	} else if e.Exists && !e.Lockless && rng.IntN(4) == 0 {
		m.SetFree(e.Volume, 0)
	}
	got, err := load(dir, options)
	if err != nil {
		return err
	}
	if c.recovered != nil && !e.Damaged {
		*c.recovered = &got
	}
	return errors.Join(e.admits(got), e.checkKept(dir))
}

// checkUnopened looks at a log without recovering it.
func (e logExpectation) checkUnopened(dir string) error {
	got, err := load(dir, wal.Options{ReadOnly: true, Logger: quiet})
	if err == nil {
		err = e.admits(got)
	}
	if err != nil {
		return fmt.Errorf("read-only: %w", err)
	}
	report, err := wal.Verify(context.Background(), dir, nil)
	if err == nil && (len(report.Damage) > 0 || report.First != got.First || report.Next < got.next()) {
		err = fmt.Errorf("the log holds [%d, %d), but Verify says %+v", got.First, got.next(), report)
	}
	return err
}

// checkDamaged checks that the damage shows unless it has been repaired, and repairs it.
func (e logExpectation) checkDamaged(dir string, options wal.Options) error {
	got, err := load(dir, wal.Options{ReadOnly: true, Logger: quiet})
	var damage *wal.CorruptionError
	if err == nil {
		err = e.admits(got)
	} else if errors.As(err, &damage) && damage.Path != "" {
		err = nil
	}
	if err == nil {
		_, err = wal.Repair(context.Background(), dir, &options)
	}
	return err
}

func (e logExpectation) checkKept(dir string) error {
	if len(e.Kept) == 0 && e.Rescued == nil {
		return nil
	}
	names, err := vfs.ReadDir(dir)
	if err != nil {
		return err
	}
	for name, want := range e.Kept {
		if !slices.ContainsFunc(names, func(sub string) bool {
			data, err := readFile(filepath.Join(dir, sub, name))
			return (strings.HasPrefix(sub, "cut-") || strings.HasPrefix(sub, "salvage-")) && err == nil && digestOf(data) == want
		}) {
			return fmt.Errorf("%s was not kept as it was", name)
		}
	}
	if e.Rescued != nil && !slices.ContainsFunc(names, func(sub string) bool {
		return strings.HasPrefix(sub, "cut-") && holds(filepath.Join(dir, sub), e.Rescued)
	}) {
		return errors.New("a record that was cut has not been kept")
	}
	return nil
}

func load(dir string, options wal.Options) (contents, error) {
	l, err := openLog(dir, &options)
	if err != nil {
		return contents{}, err
	}
	got, err := contentsOf(l)
	if err == nil && l.Recovery().Next != got.next() && !options.ReadOnly {
		err = fmt.Errorf("the log ends at %d, but Recovery says %d", got.next(), l.Recovery().Next)
	}
	return got, errors.Join(err, l.Close())
}

func contentsOf(l *wal.Log) (contents, error) {
	first, next := l.Bounds()
	got := contents{First: first, Records: make([]digest, 0, next-first), Meta: map[string]digest{}}
	for more := true; more; {
		more = false
		for record, err := range l.Records(got.next()) {
			var gap *wal.GapError
			switch {
			case errors.As(err, &gap) && gap.First <= got.next() && gap.Next > got.next():
				got.Records, more = append(got.Records, slices.Repeat([]digest{noRecord}, int(gap.Next-got.next()))...), true
			case err != nil:
				return got, err
			case record.Index != got.next():
				return got, fmt.Errorf("record %d came in place of %d", record.Index, got.next())
			default:
				got.Records = append(got.Records, digestOf(record.Data))
			}
		}
	}
	if got.next() < next {
		return got, fmt.Errorf("the records end at %d, before the bound of %d", got.next(), next)
	}
	if middle := len(got.Records) / 2; middle > 0 {
		if err := got.checkRead(l, middle); err != nil {
			return got, err
		}
	}
	for _, key := range l.MetaKeys() {
		value, _ := l.Meta(key)
		got.Meta[key] = digestOf(value)
	}
	return got, nil
}

// checkRead looks up the ith of c's indexes. That goes by the sparse index, which iterating does not.
func (c contents) checkRead(l *wal.Log, i int) error {
	data, err := l.Read(c.First + uint64(i))
	if err == nil && digestOf(data) == c.Records[i] || errors.Is(err, wal.ErrGap) && c.Records[i] == noRecord {
		return nil
	}
	return errors.Join(fmt.Errorf("reading record %d disagrees with iterating", c.First+uint64(i)), err)
}

func readFile(path string) ([]byte, error) {
	f, err := vfs.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(f, 0, size), data)
	return data, err
}
