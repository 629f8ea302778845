package raftstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/wal"
)

// migrationKey is empty during a migration, and afterwards holds the source's fingerprint.
const migrationKey = "raft/migration"

// MigratedKey is the stable key under which Migrate marks its source. An empty value takes the mark away.
const MigratedKey = "pmemkit/raftstore/migrated"

// ErrStaleSource means that Migrate has copied this source before, to a store that is not in the directory now.
var ErrStaleSource = errors.New("the source has been migrated before, and may lack later votes and entries")

var errStaleSource = fmt.Errorf("%w. Put the new store back, or else delete the old one too, remove the node from the "+
	"cluster, and add it again. Only if no node ever ran on the copy, set the source's key %q to an empty value",
	ErrStaleSource, MigratedKey)

// migrationBatch is about how many bytes Migrate commits at once.
const migrationBatch = 1 << 20

// ErrUnfinished means that Migrate was interrupted. A node that started on such a store would have
// forgotten entries that it acknowledged.
var ErrUnfinished = errors.New("its migration is unfinished; run Migrate again")

// Source is a stopped node's state in other stores.
type Source struct {
	Logs   raft.LogStore
	Stable raft.StableStore
	// Keys and Uint64Keys are the stable keys that the application itself gave to Set and to
	// SetUint64, since a StableStore cannot list them. Raft's own are always copied.
	Keys, Uint64Keys [][]byte
}

// Migrate copies source to a new store in dir. Start the node only once it has
// returned nil. If it is interrupted, by ctx or a crash, run it again: Open refuses a partial copy.
// After that it does nothing, as it does with an empty source, and so can run at every start; but it
// fails if source has changed since, or if dir holds a store that it did not make. Both of those
// match fs.ErrExist. Like Open, it refuses a log that is another owner's or is rolled back.
//
// It then marks source, with MigratedKey, and will not copy it again: if dir has been emptied, that is
// ErrStaleSource. A source that cannot be written is migrated all the same, with a warning.
//
// Other stores can have a gap where raft installed a snapshot. Only the entries after the last gap
// are copied: the snapshot stands for the rest.
func Migrate(ctx context.Context, dir string, opts *wal.Options, source Source) error {
	if err := migrate(ctx, dir, opts, source); err != nil {
		return fmt.Errorf("raftstore: migrate to %s: %w", dir, err)
	}
	return nil
}

func migrate(ctx context.Context, dir string, opts *wal.Options, source Source) (err error) {
	m, err := survey(source)
	if err != nil {
		return err
	}
	if _, err := os.Stat(dir); m.stale && errors.Is(err, fs.ErrNotExist) {
		return errStaleSource // without making a store
	}
	if m.store, err = open(dir, opts, true); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.store.Close()) }()
	if err := m.copy(ctx); err != nil {
		return err
	}
	// If a crash comes first, the next Migrate marks the source before the node starts.
	m.markSource(source.Stable)
	return nil
}

func (m *migration) markSource(source raft.StableStore) {
	if m.stale || m.empty {
		return
	}
	if err := source.Set([]byte(MigratedKey), m.fingerprint); err != nil {
		cmp.Or(m.store.options.Logger, slog.Default()).Warn("raftstore: the old store cannot be marked as migrated; "+
			"delete it, or an emptied directory would be filled from it again", "dir", m.store.dir, "cause", err)
	}
}

func (m *migration) copy(ctx context.Context) error {
	if done, err := m.begin(); done || err != nil {
		return err
	}
	if err := m.copyEntries(ctx); err != nil {
		return err
	}
	if err := m.copyKeys(); err != nil {
		return err
	}
	// The mark comes last, so that no node starts on a part of its state.
	return m.store.setMeta(migrationKey, m.fingerprint)
}

type migration struct {
	logs        raft.LogStore
	store       *Store
	first, last uint64
	values      map[string][]byte
	numbers     map[string]uint64
	fingerprint []byte // of all that a running node would change
	empty       bool
	stale       bool // the source has been migrated, and not used since
}

func survey(source Source) (m *migration, err error) {
	if source.Logs == nil || source.Stable == nil {
		return nil, fmt.Errorf("%w: the Source needs both Logs and Stable", fs.ErrInvalid)
	}
	m = &migration{logs: source.Logs}
	if m.values, err = readKeys(source.Stable.Get, source.Keys, "LastVoteCand"); err != nil {
		return nil, err
	}
	if m.numbers, err = readKeys(source.Stable.GetUint64, source.Uint64Keys, "CurrentTerm", "LastVoteTerm"); err != nil {
		return nil, err
	}
	if m.first, err = m.logs.FirstIndex(); err != nil {
		return nil, err
	}
	if m.last, err = m.logs.LastIndex(); err != nil {
		return nil, err
	}
	var entry raft.Log
	if m.last > 0 {
		if err := m.read(m.last, &entry); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %x",
		m.last, entry.Term, m.numbers["CurrentTerm"], m.numbers["LastVoteTerm"], m.values["LastVoteCand"]))
	m.fingerprint, m.empty = sum[:16], m.last == 0
	marks, err := readKeys(source.Stable.Get, nil, MigratedKey)
	if err != nil {
		return nil, err
	}
	m.stale = bytes.Equal(marks[MigratedKey], m.fingerprint)
	for _, value := range m.values {
		m.empty = m.empty && len(value) == 0
	}
	for _, number := range m.numbers {
		m.empty = m.empty && number == 0
	}
	return m, nil
}

func readKeys[V []byte | uint64](get func([]byte) (V, error), keys [][]byte, rafts ...string) (map[string]V, error) {
	for _, key := range keys {
		rafts = append(rafts, string(key))
	}
	values := map[string]V{}
	for _, key := range rafts {
		switch value, err := get([]byte(key)); {
		case err == nil:
			values[key] = value
		case err.Error() != "not found": // which is how raft itself knows a missing key
			return nil, fmt.Errorf("read the source's key %q: %w", key, err)
		}
	}
	return values, nil
}

func (m *migration) read(index uint64, entry *raft.Log) error {
	if err := m.logs.GetLog(index, entry); err != nil {
		return fmt.Errorf("read the source's entry %d: %w", index, err)
	}
	return nil
}

// begin marks the store as unfinished, unless there is nothing left to do.
func (m *migration) begin() (done bool, err error) {
	log := m.store.log
	first, next := log.Bounds()
	switch mark, marked := log.Meta(migrationKey); {
	case m.empty && marked && len(mark) == 0:
		return false, errors.New("the source is empty, and an unfinished migration is from one that was not")
	// Opening a store that has been deleted makes an empty one, which must neither fail a start nor
	// stand in for the real source.
	case m.empty || bytes.Equal(mark, m.fingerprint):
		return true, nil
	case len(mark) > 0:
		return false, fmt.Errorf("%w: it was copied from another source, or the source has been used since", fs.ErrExist)
	case !marked && (first != next || len(log.MetaKeys()) > 0):
		return false, fmt.Errorf("%w: it holds a store that is in use", fs.ErrExist)
	case m.stale:
		return false, errStaleSource
	}
	return false, log.SetMeta(migrationKey, []byte{})
}

func (m *migration) copyEntries(ctx context.Context) error {
	start, err := m.afterLastGap(ctx)
	if err != nil {
		return err
	}
	next, err := m.resume(start)
	var entries []*raft.Log
	for size := int64(0); err == nil && next <= m.last; next++ {
		entry := new(raft.Log)
		if err := errors.Join(ctx.Err(), m.read(next, entry)); err != nil {
			return err
		}
		entries, size = append(entries, entry), size+encodedSize(entry)
		if size >= migrationBatch || next == m.last {
			err = m.store.StoreLogs(entries)
			entries, size = nil, 0
		}
	}
	return err
}

// afterLastGap returns where the entries that lead up to the last one start. It looks from the
// end, because a gap can be far longer than the store.
func (m *migration) afterLastGap(ctx context.Context) (uint64, error) {
	start := max(m.last, 1)
	for ; start > max(m.first, 1); start-- {
		err := errors.Join(ctx.Err(), m.read(start-1, new(raft.Log)))
		if errors.Is(err, raft.ErrLogNotFound) {
			break
		}
		if err != nil {
			return 0, err
		}
	}
	return start, ctx.Err()
}

// resume keeps what an earlier run copied, if the source still has it, and returns the next index to copy.
func (m *migration) resume(start uint64) (uint64, error) {
	log := m.store.log
	if first, next := log.Bounds(); first <= start && start < next && next-1 <= m.last {
		var ours, theirs raft.Log
		if err := errors.Join(m.store.GetLog(next-1, &ours), m.read(next-1, &theirs)); err != nil {
			return 0, err
		}
		// In raft, logs that share an entry share all before it.
		if bytes.Equal(appendEntry(nil, &ours), appendEntry(nil, &theirs)) {
			return next, log.TruncateFront(start)
		}
	}
	return start, log.Reset(start)
}

func (m *migration) copyKeys() (err error) {
	for _, key := range m.store.log.MetaKeys() { // from an earlier run
		if strings.HasPrefix(key, bytesPrefix) || strings.HasPrefix(key, numberPrefix) {
			err = errors.Join(err, m.store.log.SetMeta(key, nil))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.values)) {
		err = errors.Join(err, m.store.Set([]byte(key), m.values[key]))
	}
	for _, key := range slices.Sorted(maps.Keys(m.numbers)) {
		err = errors.Join(err, m.store.SetUint64([]byte(key), m.numbers[key]))
	}
	return err
}
