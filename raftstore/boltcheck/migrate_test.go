package boltcheck_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
)

const boltFirst, boltLast = 11, 310 // about three commits' worth

func openBolt(t *testing.T, path string) *raftboltdb.BoltStore {
	bolt, err := raftboltdb.New(raftboltdb.Options{Path: path, NoSync: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = bolt.Close() })
	return bolt
}

func filledBolt(t *testing.T, path string) *raftboltdb.BoltStore {
	bolt := openBolt(t, path)
	require.NoError(t, bolt.StoreLogs(storetest.Entries(boltFirst, boltLast, 3, 10_000)))
	require.NoError(t, bolt.SetUint64([]byte("CurrentTerm"), 3))
	require.NoError(t, bolt.Set([]byte("LastVoteCand"), []byte("b")))
	return bolt
}

func newBolt(t *testing.T) *raftboltdb.BoltStore {
	return filledBolt(t, filepath.Join(t.TempDir(), "raft.db"))
}

func migrate(t *testing.T, dir string, bolt *raftboltdb.BoltStore) error {
	return raftstore.Migrate(t.Context(), dir, nil, raftstore.Source{Logs: bolt, Stable: bolt})
}

// watched calls before ahead of each read.
type watched struct {
	raft.LogStore
	before func(index uint64) error
}

func (w watched) GetLog(index uint64, entry *raft.Log) error {
	if err := w.before(index); err != nil {
		return err
	}
	return w.LogStore.GetLog(index, entry)
}

// stopAt calls stop when the copy, which is the second pass, reaches an index.
func stopAt(bolt *raftboltdb.BoltStore, at uint64, stop func() error) raftstore.Source {
	passes := 0
	return raftstore.Source{Stable: bolt, Logs: watched{bolt, func(index uint64) error {
		if index == at {
			if passes++; passes == 2 {
				return stop()
			}
		}
		return nil
	}}}
}

func TestMigrateFromBolt(t *testing.T) {
	bolt, dir := newBolt(t), t.TempDir()
	require.NoError(t, errors.Join(bolt.SetUint64([]byte("LastVoteTerm"), 2), bolt.Set([]byte("k"), []byte("v")), bolt.SetUint64([]byte("n"), 7)))
	source := raftstore.Source{Logs: bolt, Stable: bolt, Keys: [][]byte{[]byte("k"), []byte("unset")}, Uint64Keys: [][]byte{[]byte("n")}}
	require.NoError(t, raftstore.Migrate(t.Context(), dir, nil, source))
	store := storetest.Open(t, dir)
	storetest.RequireSameLogs(t, bolt, store)
	storetest.RequireKeys(t, store, 3, "b")
	value, _ := store.Get([]byte("k"))
	number, _ := store.GetUint64([]byte("n"))
	voteTerm, _ := store.GetUint64([]byte("LastVoteTerm"))
	assert.Equal(t, "v", string(value))
	assert.Equal(t, [2]uint64{7, 2}, [2]uint64{number, voteTerm})

	// Running it at the next start must not undo what the node has done since.
	require.NoError(t, errors.Join(store.StoreLogs(storetest.Entries(boltLast+1, boltLast+1, 4, 1)), store.SetUint64([]byte("CurrentTerm"), 4), store.Close()))
	require.NoError(t, migrate(t, dir, bolt))
	require.NoError(t, bolt.StoreLogs(storetest.Entries(boltLast+1, boltLast+2, 3, 1)))
	require.ErrorIs(t, migrate(t, dir, bolt), fs.ErrExist)
	store = storetest.Open(t, dir)
	assert.Equal(t, [2]uint64{boltFirst, boltLast + 1}, storetest.Ends(t, store))
	storetest.RequireKeys(t, store, 4, "b")
}

func TestAnEmptySourceStandsInForNoOther(t *testing.T) {
	dir, empty, bolt := t.TempDir(), openBolt(t, filepath.Join(t.TempDir(), "raft.db")), newBolt(t)
	require.NoError(t, migrate(t, dir, empty))
	require.ErrorIs(t, raftstore.Migrate(t.Context(), dir, nil, stopAt(bolt, 250, func() error { return fs.ErrPermission })), fs.ErrPermission)
	require.ErrorContains(t, migrate(t, dir, empty), "the source is empty")
	require.NoError(t, migrate(t, dir, bolt))
	require.NoError(t, migrate(t, dir, empty))
	storetest.RequireSameLogs(t, bolt, storetest.Open(t, dir))
}

func TestMigrateStartsAfterAGap(t *testing.T) {
	const start = 1 << 50
	bolt, dir := newBolt(t), t.TempDir()
	require.NoError(t, bolt.StoreLogs(storetest.Entries(start, start+5, 4, 10)))
	require.NoError(t, migrate(t, dir, bolt))
	assert.Equal(t, [2]uint64{start, start + 5}, storetest.Ends(t, storetest.Open(t, dir)))
}

func TestMigrateRefuses(t *testing.T) {
	dir := t.TempDir()
	require.ErrorIs(t, raftstore.Migrate(t.Context(), dir, nil, raftstore.Source{}), fs.ErrInvalid)
	store := storetest.Open(t, dir)
	require.NoError(t, errors.Join(store.SetUint64([]byte("CurrentTerm"), 9), store.Close()))
	require.ErrorIs(t, migrate(t, dir, newBolt(t)), fs.ErrExist)
	storetest.RequireKeys(t, storetest.Open(t, dir), 9, "")
}

func TestInterruptedMigration(t *testing.T) {
	for name, meanwhile := range map[string]func(*raftboltdb.BoltStore) error{
		"unchanged": func(*raftboltdb.BoltStore) error { return nil },
		"compacted": func(b *raftboltdb.BoltStore) error { return b.DeleteRange(0, 50) },
		"passed":    func(b *raftboltdb.BoltStore) error { return b.DeleteRange(0, 300) },
		"shortened": func(b *raftboltdb.BoltStore) error { return b.DeleteRange(50, boltLast) },
		"emptied":   func(b *raftboltdb.BoltStore) error { return b.DeleteRange(0, boltLast) },
		"rewritten": func(b *raftboltdb.BoltStore) error { return b.StoreLogs(storetest.Entries(50, boltLast, 4, 10)) },
	} {
		t.Run(name, func(t *testing.T) {
			bolt, dir := newBolt(t), t.TempDir()
			ctx, cancel := context.WithCancel(t.Context())
			require.ErrorIs(t, raftstore.Migrate(ctx, dir, nil, stopAt(bolt, 250, func() error { cancel(); return nil })), context.Canceled)
			_, err := raftstore.Open(dir, nil)
			require.ErrorIs(t, err, raftstore.ErrUnfinished)
			require.NoError(t, meanwhile(bolt))
			// What was copied is not copied again.
			source := stopAt(bolt, 100, func() error { return errors.New("it started over") })
			if name == "rewritten" {
				source.Logs = bolt
			}
			require.NoError(t, raftstore.Migrate(t.Context(), dir, nil, source))
			store := storetest.Open(t, dir)
			storetest.RequireSameLogs(t, bolt, store)
			storetest.RequireKeys(t, store, 3, "b")
		})
	}
}

func TestKilledMigration(t *testing.T) {
	const variable = "RAFTSTORE_TEST_MIGRATE_IN"
	if parent := os.Getenv(variable); parent != "" {
		source := stopAt(filledBolt(t, filepath.Join(parent, "raft.db")), 250, func() error { os.Exit(7); return nil })
		t.Fatal(raftstore.Migrate(t.Context(), filepath.Join(parent, "store"), nil, source))
	}
	parent := t.TempDir()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledMigration$")
	child.Env = append(os.Environ(), variable+"="+parent)
	output, _ := child.CombinedOutput()
	require.Equal(t, 7, child.ProcessState.ExitCode(), "%s", output)

	dir, bolt := filepath.Join(parent, "store"), openBolt(t, filepath.Join(parent, "raft.db"))
	_, err := raftstore.Open(dir, nil)
	require.ErrorIs(t, err, raftstore.ErrUnfinished)
	require.NoError(t, migrate(t, dir, bolt))
	storetest.RequireSameLogs(t, bolt, storetest.Open(t, dir))
}

func TestASourceIsMigratedOnce(t *testing.T) {
	bolt, dir := newBolt(t), filepath.Join(t.TempDir(), "store")
	require.NoError(t, errors.Join(migrate(t, dir, bolt), os.RemoveAll(dir)))
	require.ErrorIs(t, migrate(t, dir, bolt), raftstore.ErrStaleSource)
	require.NoDirExists(t, dir)
	require.NoError(t, storetest.Open(t, dir).Close())
	require.ErrorIs(t, migrate(t, dir, bolt), raftstore.ErrStaleSource)

	// A copy whose source was never marked, as after a crash, marks it at the next start.
	unmark := func() error { return bolt.Set([]byte(raftstore.MigratedKey), nil) }
	require.NoError(t, errors.Join(unmark(), migrate(t, dir, bolt), unmark(), migrate(t, dir, bolt)))
	require.ErrorIs(t, migrate(t, t.TempDir(), bolt), raftstore.ErrStaleSource)

	// The node has gone on with its old store, which is the current one again.
	require.NoError(t, errors.Join(bolt.SetUint64([]byte("CurrentTerm"), 4), migrate(t, t.TempDir(), bolt)))
	require.ErrorIs(t, migrate(t, t.TempDir(), bolt), raftstore.ErrStaleSource)
}

func TestAReadOnlySourceMigratesWithAWarning(t *testing.T) {
	path, dir := filepath.Join(t.TempDir(), "raft.db"), t.TempDir()
	require.NoError(t, filledBolt(t, path).Close())
	bolt, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{ReadOnly: true}})
	require.NoError(t, err)
	defer bolt.Close()
	var logged bytes.Buffer
	opts := &wal.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))}
	require.NoError(t, raftstore.Migrate(t.Context(), dir, opts, raftstore.Source{Logs: bolt, Stable: bolt}))
	assert.Regexp(t, "WARN.*cannot be marked.*read-only", logged.String())
	storetest.RequireSameLogs(t, bolt, storetest.Open(t, dir))
}
