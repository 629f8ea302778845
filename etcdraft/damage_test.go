package etcdraft_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// liveThroughTerms has "group" lead three terms, beside another group. It returns the files as a crash would leave
// them, and as Close does.
func liveThroughTerms(t *testing.T) (crashed, closed string) {
	crashed, closed = testenv.MemDir(t)+"/crashed", testenv.MemDir(t)
	set, groups := open(t, closed, "group", "other")
	s, state := groups[0], new(counter)
	require.NoError(t, bootstrap(s, []uint64{1}))
	for term := range 3 {
		node, err := start(s, newConfig(), state)
		require.NoError(t, errors.Join(err, node.Campaign(), handleReadys(s, node, state)))
		for range 2 {
			require.NoError(t, errors.Join(node.Propose([]byte("+1")), handleReadys(s, node, state)))
		}
		if term == 1 {
			require.NoError(t, takeSnapshot(s, state))
		}
	}
	require.NoError(t, groups[1].Append(entries(1, 1, 1)))
	require.NoError(t, errors.Join(testenv.CopyLive(crashed, closed), set.Close()))
	return crashed, closed
}

// damage spoils one record of a set's log. It reports whether there is one with that index.
func damage(t *testing.T, dir string, index uint64) bool {
	log, err := wal.Open(dir, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	defer log.Close()
	var path string
	var content []byte
	var at int
	for _, segment := range log.Segments() {
		path, at = segment.Path, 0
		content, err = os.ReadFile(path)
		require.NoError(t, err)
		for i := segment.First; i < segment.Next; i++ {
			data, err := log.Read(i)
			require.NoError(t, err)
			found := bytes.Index(content[at:], data)
			require.GreaterOrEqual(t, found, 0)
			at += found + len(data)
			if i == index {
				content[at-1] ^= 0x55
				require.NoError(t, os.WriteFile(path, content, 0o600))
				return true
			}
		}
	}
	return false
}

// Each record of the set's log is lost in turn.
func TestASalvagedGroupIsRefusedByNameOrRuns(t *testing.T) {
	t.Parallel()
	crashed, closed := liveThroughTerms(t)
	refusals, ran := "", 0
	for _, from := range []string{crashed, closed} {
		for index := uint64(1); ; index++ {
			dir := filepath.Join(testenv.MemDir(t), "set")
			require.NoError(t, os.CopyFS(dir, os.DirFS(from)))
			if !damage(t, dir, index) {
				break
			}
			_, err := wal.Salvage(t.Context(), dir, nil, nil)
			require.NoError(t, errors.Join(err, wal.AcceptRollback(dir, nil)))
			set, _ := open(t, dir)
			if err := lead(t, set); err != nil {
				require.ErrorContains(t, err, `group "group"`)
				refusals += err.Error() + "\n"
			} else {
				ran++
			}
			require.NoError(t, errors.Join(set.Close(), os.RemoveAll(dir)))
		}
	}
	assert.Positive(t, ran)
	for _, cause := range []string{`hard-state" is lost`, `terms" is lost`, `snapshot" is lost`, "gave up an entry"} {
		assert.Contains(t, refusals, cause)
	}
}

// lead starts the group as its page says, and has it commit an entry.
func lead(t *testing.T, set *streams.Set) error {
	s, err := etcdraft.New(set, "group")
	if err != nil {
		return err
	}
	state := new(counter)
	node, err := start(s, newConfig(), state)
	if err != nil {
		return err
	}
	last, _ := s.LastIndex()
	term, _ := s.Term(last)
	require.NoError(t, errors.Join(handleReadys(s, node, state), node.Campaign(), handleReadys(s, node, state)))
	require.Equal(t, last+1, state.applied)
	require.Greater(t, node.Status().GetTerm(), term)
	return nil
}

func TestConfigureRaisesATermThatIsBehindTheLog(t *testing.T) {
	t.Parallel()
	_, set, s := snapshotted(t)
	require.NoError(t, s.Save(raft.Ready{Entries: []*raftpb.Entry{{Index: new(uint64(10)), Term: new(uint64(7))}}}))
	require.NoError(t, lead(t, set))
}
