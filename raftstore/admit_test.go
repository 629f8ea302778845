package raftstore_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// newVoter returns a closed store with 10 entries and a vote in term 7, and its backup from 5 entries and term 3.
func newVoter(t *testing.T) (dir, backup string) {
	root := testenv.MemDir(t)
	dir, backup = filepath.Join(root, "store"), filepath.Join(root, "backup")
	store := storetest.Open(t, dir)
	vote := func(term, first, last uint64) {
		require.NoError(t, store.SetUint64([]byte("CurrentTerm"), term))
		require.NoError(t, store.Set([]byte("LastVoteCand"), fmt.Append(nil, "node ", term)))
		for index := first; index <= last; index++ {
			data := fmt.Appendf(nil, "<%d>", index)
			require.NoError(t, store.StoreLog(&raft.Log{Index: index, Term: term, Data: data}))
		}
	}
	vote(3, 1, 5)
	require.NoError(t, store.Log().Backup(t.Context(), backup, nil))
	vote(7, 6, 10)
	require.NoError(t, store.Close())
	return dir, backup
}

// filesIn returns the contents of each file by its path.
func filesIn(t *testing.T, dir string) map[string][]byte {
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			continue
		}
		files[path], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	return files
}

func damage(t *testing.T, dir, text string) {
	for path, content := range filesIn(t, dir) {
		if at := bytes.Index(content, []byte(text)); at >= 0 && filepath.Ext(path) == ".wal" {
			content[at]++
			require.NoError(t, os.WriteFile(path, content, 0o600))
			return
		}
	}
	t.Fatalf("no segment holds %q", text)
}

func salvage(t *testing.T, dir string, from ...string) {
	_, err := wal.Salvage(t.Context(), dir, nil, &wal.SalvageOptions{From: from})
	require.NoError(t, err)
}

// requireRefused tries every way into a store, and returns the error of the usual one.
func requireRefused(t *testing.T, dir string, want error) error {
	before, empty := filesIn(t, dir), raft.NewInmemStore()
	require.ErrorIs(t, raftstore.Migrate(t.Context(), dir, nil, raftstore.Source{Logs: empty, Stable: empty}), want)
	_, err := raftstore.Open(dir, &wal.Options{ReadOnly: true})
	require.ErrorIs(t, err, want)
	_, err = raftstore.Open(dir, nil)
	require.ErrorIs(t, err, want)
	require.Equal(t, before, filesIn(t, dir))
	return err
}

func TestAVoterThatMayHaveForgottenIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		rollBack   func(t *testing.T, dir, backup string)
		last, term uint64
	}{
		"restored": {func(t *testing.T, dir, backup string) {
			require.NoError(t, errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(backup))))
		}, 5, 3},
		"repaired": {func(t *testing.T, dir, _ string) {
			damage(t, dir, "<4>")
			_, err := wal.Repair(t.Context(), dir, &wal.Options{Owner: raftstore.Owner})
			require.NoError(t, err)
		}, 3, 7},
		"salvaged without its last entry": {func(t *testing.T, dir, _ string) {
			damage(t, dir, "<10>")
			salvage(t, dir)
		}, 9, 7},
		"salvaged without its control file": {func(t *testing.T, dir, _ string) {
			require.NoError(t, os.Remove(filepath.Join(dir, "control")))
			salvage(t, dir)
		}, 10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			dir, backup := newVoter(t)
			test.rollBack(t, dir, backup)
			err := requireRefused(t, dir, wal.ErrRolledBack)
			assert.Regexp(t, "rejoin.*accept-rollback", err)

			require.NoError(t, wal.AcceptRollback(dir, nil))
			store := storetest.Open(t, dir)
			assert.Equal(t, [2]uint64{1, test.last}, storetest.Ends(t, store))
			term, err := store.GetUint64([]byte("CurrentTerm"))
			require.NoError(t, err)
			assert.Equal(t, test.term, term)
		})
	}
}

func TestAVoterThatIsHealedStarts(t *testing.T) {
	dir, backup := newVoter(t)
	damage(t, dir, "<4>")
	salvage(t, dir, backup)
	store := storetest.Open(t, dir)
	storetest.RequireKeys(t, store, 7, "node 7")
	assert.NoError(t, store.GetLog(4, new(raft.Log)))
}

func TestAStoreThatIsRolledBackDuringAFaultDoesNotGoOn(t *testing.T) {
	f := newFaulty(t, false)
	require.NoError(t, f.StoreLog(&raft.Log{Index: 6, Data: []byte("<6>")}))
	require.NoError(t, f.StoreLogs(storetest.Entries(7, 7, 1, 10)))
	f.fails.Store(true)
	require.ErrorIs(t, f.StoreLogs(storetest.Entries(8, 8, 1, 10)), wal.ErrFailed)
	f.fails.Store(false)
	damage(t, f.dir, "<6>")
	salvage(t, f.dir)
	for range 2 {
		err := f.SetUint64([]byte("CurrentTerm"), 2)
		require.ErrorIs(t, err, wal.ErrRolledBack)
		assert.ErrorContains(t, err, "rejoin")
	}
	assert.ErrorIs(t, f.GetLog(6, new(raft.Log)), wal.ErrRolledBack)
}

func TestAnotherOwnersLogIsRefused(t *testing.T) {
	dir := testenv.MemDir(t)
	set, err := streams.Open(dir, nil)
	require.NoError(t, errors.Join(err, set.Close()))
	assert.ErrorContains(t, requireRefused(t, dir, wal.ErrOwner), streams.Owner)

	for _, records := range [][][]byte{nil, {[]byte("a record")}} {
		dir = testenv.MemDir(t)
		log, err := wal.Open(dir, nil)
		require.NoError(t, err)
		_, err = log.Append(records...)
		require.NoError(t, errors.Join(err, log.Close()))
		assert.ErrorContains(t, requireRefused(t, dir, wal.ErrOwner), "owner")
	}
}

// wal would let the first writer have a log that is too old to name its owner.
func TestAnOlderPlainLogIsNotTakenOver(t *testing.T) {
	archive, err := zip.OpenReader("../wal/testdata/v1/log.zip")
	require.NoError(t, err)
	defer archive.Close()
	dir := testenv.MemDir(t)
	require.NoError(t, os.CopyFS(dir, archive))
	assert.ErrorContains(t, requireRefused(t, dir, wal.ErrOwner), "plain log")
}

// Entries that were exported and imported come without the vote.
func TestEntriesInAPlainLogAreNoStore(t *testing.T) {
	voter, _ := newVoter(t)
	dir := testenv.MemDir(t)
	log, err := wal.Open(dir, nil)
	require.NoError(t, err)
	for record, err := range storetest.Open(t, voter).Log().Scan(1) {
		require.NoError(t, err)
		_, err = log.Append(record.Data)
		require.NoError(t, err)
	}
	require.NoError(t, log.Close())
	_, err = raftstore.Open(dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
}

func TestOnlyAStoreWritesItsLog(t *testing.T) {
	dir, _ := newVoter(t)
	before := filesIn(t, dir)
	_, err := wal.Open(dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
	assert.ErrorContains(t, err, raftstore.Owner)
	_, err = wal.Repair(t.Context(), dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
	_, err = streams.Open(dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
	_, err = raftstore.Open(dir, &wal.Options{Owner: "mine"})
	assert.ErrorIs(t, err, fs.ErrInvalid)
	assert.Equal(t, before, filesIn(t, dir))

	store, err := raftstore.Open(dir, &wal.Options{Owner: raftstore.Owner})
	require.NoError(t, err)
	storetest.RequireKeys(t, store, 7, "node 7")
	require.NoError(t, store.Close())
}
