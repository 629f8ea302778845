package etcdraft_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// voter has the files of a node that voted in term 3, stored entries, voted in term 7 and crashed.
type voter struct {
	dir    string
	backup string // from after the first vote
	next   uint64 // the log's index after the first vote
}

func newVoter(t *testing.T) (v voter) {
	root := testenv.MemDir(t)
	live := filepath.Join(root, "live")
	v.dir, v.backup = filepath.Join(root, "crashed"), filepath.Join(root, "backup")
	set, err := streams.Open(live, nil)
	require.NoError(t, err)
	defer set.Close()
	storage, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	require.NoError(t, storage.SetHardState(hardState(3, 1, 0)))
	require.NoError(t, set.Backup(t.Context(), v.backup, nil))
	v.next = set.Stats().Log.Next
	entry := entries(1, 1, 3)[0]
	entry.Data = make([]byte, 100<<10) // too much for the first segment
	require.NoError(t, storage.Append([]*raftpb.Entry{entry}))
	require.NoError(t, storage.SetHardState(hardState(7, 2, 0)))
	require.NoError(t, testenv.CopyLive(v.dir, live))
	return v
}

// filesIn returns the contents of each file by its name.
func filesIn(t *testing.T, dir string) map[string][]byte {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		if !entry.IsDir() {
			files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
			require.NoError(t, err)
		}
	}
	return files
}

func TestAVoterThatMayHaveForgottenIsRefused(t *testing.T) {
	for name, rollBack := range map[string]func(t *testing.T, v voter){
		"restored": func(t *testing.T, v voter) {
			require.NoError(t, errors.Join(os.RemoveAll(v.dir), os.CopyFS(v.dir, os.DirFS(v.backup))))
		},
		"repaired": func(t *testing.T, v voter) {
			log, err := wal.Open(v.dir, &wal.Options{ReadOnly: true})
			require.NoError(t, err)
			header, err := log.Read(v.next)
			path := log.Segments()[1].Path
			require.NoError(t, errors.Join(err, log.Close()))
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			content[bytes.Index(content, header)]++
			require.NoError(t, os.WriteFile(path, content, 0o600))
			_, err = wal.Repair(t.Context(), v.dir, &wal.Options{Owner: streams.Owner})
			require.NoError(t, err)
		},
		"salvaged without its end": func(t *testing.T, v voter) {
			segments, err := filepath.Glob(filepath.Join(v.dir, "*.wal"))
			require.NoError(t, err)
			for _, path := range append(segments[1:], filepath.Join(v.dir, "lock")) {
				require.NoError(t, os.Remove(path))
			}
			_, err = wal.Salvage(t.Context(), v.dir, nil, nil)
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVoter(t)
			rollBack(t, v)
			before := filesIn(t, v.dir)
			_, err := etcdraft.OpenSet(v.dir, nil)
			require.ErrorIs(t, err, wal.ErrRolledBack)
			assert.Regexp(t, "rejoin.*accept-rollback", err)
			require.Equal(t, before, filesIn(t, v.dir))

			for range 2 {
				set, _ := open(t, v.dir)
				for _, group := range []string{"group", "one that the set may have forgotten"} {
					_, err := etcdraft.New(set, group)
					require.ErrorIs(t, err, wal.ErrRolledBack)
					assert.Regexp(t, "rejoin.*accept-rollback", err)
				}
				require.NoError(t, set.Close())
			}

			require.NoError(t, wal.AcceptRollback(v.dir, nil))
			set, storages := open(t, v.dir, "group")
			hard, _, err := storages[0].InitialState()
			require.NoError(t, errors.Join(err, set.Close()))
			assert.EqualValues(t, 3, hard.GetTerm())
		})
	}
}

func TestAnExportOfAVoterIsNoSet(t *testing.T) {
	source, err := wal.Open(newVoter(t).backup, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	dir := testenv.MemDir(t)
	imported, err := wal.Open(dir, nil)
	require.NoError(t, err)
	for record, err := range source.Scan(1) {
		require.NoError(t, err)
		_, err = imported.Append(record.Data)
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(source.Close(), imported.Close()))
	_, err = etcdraft.OpenSet(dir, nil)
	assert.ErrorIs(t, err, wal.ErrOwner)
}

func TestAVoterThatCrashedStarts(t *testing.T) {
	set, err := etcdraft.OpenSet(newVoter(t).dir, nil)
	require.NoError(t, err)
	storage, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	hard, _, err := storage.InitialState()
	require.NoError(t, errors.Join(err, set.Close()))
	assert.EqualValues(t, 7, hard.GetTerm())
}
