package streams_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// damage flips a byte in every copy of the given bytes.
func damage(t *testing.T, dir string, data []byte) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	found := false
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		if bytes.Contains(content, data) {
			found = true
			require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(content, data, append([]byte{^data[0]}, data[1:]...)), 0o600))
		}
	}
	require.True(t, found)
}

func salvage(t *testing.T, dir string, from ...string) {
	t.Helper()
	_, err := wal.Salvage(t.Context(), dir, nil, &wal.SalvageOptions{NoCopy: true, From: from})
	require.NoError(t, err)
}

func TestADamagedRecordFailsOnlyItsReads(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	fill(t, set.Stream("hurt"), 5, 100)
	fill(t, set.Stream("other"), 200, 1000)
	require.NoError(t, set.Close())
	damage(t, dir, record("hurt", 3, 100))

	set = open(t, dir, small())
	_, err := set.Stream("hurt").Read(3)
	var corruption *wal.CorruptionError
	require.ErrorAs(t, err, &corruption)
	assert.Equal(t, [2]uint64{3, 4}, [2]uint64{corruption.Index, corruption.Next})
	requireIntact(t, set.Stream("other"), 200, 1000)
	require.ErrorIs(t, set.Reclaim(), wal.ErrCorrupt, "it stays where a backup can heal it")
	require.NoError(t, set.Close())

	salvage(t, dir)
	for range 2 {
		set = open(t, dir, small())
		for index := uint64(1); index <= 5; index++ {
			if _, err := set.Stream("hurt").Read(index); index == 3 {
				assert.Equal(t, &wal.GapError{First: 3, Next: 4}, err)
			} else {
				assert.NoError(t, err)
			}
		}
		require.NoError(t, errors.Join(set.Reclaim(), set.Close()))
	}
}

// Whichever record of the log is lost, the set is as it was, or a read of a stream or Open fails.
func TestNoLossIsSilent(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	sound, dir := filepath.Join(root, "sound"), filepath.Join(root, "damaged")
	set := open(t, filepath.Join(root, "set"), nil)
	for round := range uint64(3) {
		var b streams.Batch
		b.Append("a", record("a", round, 50), record("cut", round, 50))
		b.TruncateBack("a", round+2)
		b.SetMeta("b", "vote", record("vote", round, 50))
		require.NoError(t, set.Commit(&b))
		if round < 2 {
			require.NoError(t, set.Checkpoint())
		}
	}
	want, err := contentsOf(set)
	require.NoError(t, errors.Join(err, set.Backup(t.Context(), sound, nil)))

	outcomes := map[string]int{}
	for r, err := range set.Log().Records(1) {
		require.NoError(t, errors.Join(err, os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(sound))))
		damage(t, dir, r.Data)
		for _, prepare := range []func(){func() {}, func() { salvage(t, dir) }} {
			prepare()
			damaged, err := streams.Open(dir, &wal.Options{ReadOnly: true})
			if err != nil {
				require.ErrorIs(t, err, wal.ErrCorrupt)
				outcomes["refused"]++
				continue
			}
			got, err := contentsOf(damaged)
			require.NoError(t, damaged.Close())
			if errors.Is(err, wal.ErrCorrupt) || errors.Is(err, wal.ErrGap) {
				outcomes["a read failed"]++
				continue
			}
			require.True(t, want.equal(got), "without record %d: %v, %v", r.Index, got, err)
			outcomes["unharmed"]++
		}
	}
	// Only the tail's header and the latest vote stop Open, and only a's three records fail a read.
	assert.Equal(t, map[string]int{"refused": 2 * 2, "a read failed": 2 * 3, "unharmed": 2 * 13}, outcomes)
}

func TestASetOutlivesItsControlFile(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	fill(t, set.Stream("idle"), 10, 1000)
	churn(t, set, 200, func() {})
	want, err := contentsOf(set)
	require.NoError(t, errors.Join(err, set.Close(), os.Remove(filepath.Join(dir, "control"))))
	salvage(t, dir)
	got, err := contentsOf(open(t, dir, small()))
	require.NoError(t, err)
	assert.True(t, want.equal(got))
}
