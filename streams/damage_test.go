package streams_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/streams/format"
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

// Whichever record of the log is lost, the set is as it was, or it names the loss.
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
	for r, err := range set.Log().Scan(1) {
		require.NoError(t, errors.Join(err, os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(sound))))
		damage(t, dir, r.Data)
		for _, prepare := range []func(){func() {}, func() { salvage(t, dir) }} {
			prepare()
			damaged := open(t, dir, &wal.Options{ReadOnly: true})
			losses, err := damaged.Losses(t.Context())
			require.NoError(t, err)
			got, err := contentsOf(damaged)
			require.NoError(t, damaged.Close())
			if losses.Changes || len(losses.Values) > 0 {
				outcomes["named"]++
				continue
			}
			assert.Equal(t, err != nil, len(losses.Records) > 0)
			if errors.Is(err, wal.ErrCorrupt) || errors.Is(err, wal.ErrGap) {
				outcomes["a read failed"]++
				continue
			}
			require.True(t, want.equal(got), "without record %d: %v, %v", r.Index, got, err)
			outcomes["unharmed"]++
		}
	}
	// Only the tail's header and the latest vote are missed by Open, and only a's three records fail a read.
	assert.Equal(t, map[string]int{"named": 2 * 2, "a read failed": 2 * 3, "unharmed": 2 * 13}, outcomes)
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

// The files are those of a writer that has crashed, so nothing but the records says where the log ends.
func TestDamageAtTheEndIsNoOlderVote(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	set := open(t, filepath.Join(root, "set"), &wal.Options{SegmentSize: 1 << 20})
	for round := range uint64(40) {
		require.NoError(t, set.Stream("s").SetMeta("vote", record("vote", round, 3000)))
	}
	segments := set.Log().Segments()
	last := filepath.Base(segments[len(segments)-1].Path)
	for name, harm := range map[string]func(path string) error{
		"missing": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"cut":     func(path string) error { return os.Truncate(path, 16<<10) },
		"zeroed": func(path string) error {
			return os.WriteFile(path, make([]byte, segments[len(segments)-1].Size), 0o600)
		},
	} {
		dir := filepath.Join(root, name)
		require.NoError(t, errors.Join(testenv.CopyLive(dir, filepath.Join(root, "set")), harm(filepath.Join(dir, last))))
		_, err := streams.Open(dir, nil)
		assert.ErrorIs(t, err, wal.ErrCorrupt, name)
		recovery := open(t, dir, &wal.Options{ReadOnly: true}).Recovery()
		assert.True(t, recovery.Damaged && recovery.RolledBack, name)
	}
}

func TestDamageToDeadRecordsDoesNotStopReclaiming(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	fill(t, set.Stream("dead"), 300, 1000)
	second := set.Log().Segments()[1]
	require.NoError(t, set.Close())
	require.NoError(t, os.WriteFile(second.Path, make([]byte, second.Size), 0o600))

	synctest.Test(t, func(t *testing.T) {
		set := open(t, dir, small())
		require.NoError(t, set.Stream("dead").TruncateFront(301))
		synctest.Wait()
		assert.Empty(t, set.Stats().ReclaimFailure)
		assert.GreaterOrEqual(t, set.Stats().Log.First, second.Next)
	})
}

func TestReclaimingGoesOnOnceADamagedRecordIsDropped(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	fill(t, set.Stream("hurt"), 5, 100)
	fill(t, set.Stream("other"), 200, 1000)
	require.NoError(t, set.Close())
	damage(t, dir, record("hurt", 3, 100))

	synctest.Test(t, func(t *testing.T) {
		set := open(t, dir, small())
		require.NoError(t, set.Stream("other").TruncateFront(201))
		synctest.Wait()
		require.Contains(t, set.Stats().ReclaimFailure, `record 3 of stream "hurt"`)
		require.NoError(t, set.Stream("hurt").TruncateFront(4))
		synctest.Wait()
		assert.Empty(t, set.Stats().ReclaimFailure)
		assert.Less(t, set.Stats().Log.LiveBytes, int64(smallSegment))
	})
}

func TestARecordIsNotTakenForACheckpoint(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	set, dir := open(t, filepath.Join(root, "set"), nil), filepath.Join(root, "copy")
	require.NoError(t, set.Stream("s").SetMeta("vote", []byte("3")))
	at := set.Stats().Log.Next + 1
	lookalike := format.Header{At: at, Steps: []format.Step{{Kind: format.Checkpoint, From: at}}}
	_, err := set.Stream("s").Append(lookalike.Encode(nil))
	require.NoError(t, errors.Join(err, set.Backup(t.Context(), dir, nil), os.Remove(filepath.Join(dir, "control"))))
	salvage(t, dir)
	vote, _ := open(t, dir, nil).Stream("s").Meta("vote")
	assert.Equal(t, "3", string(vote))
}

// votedSet returns a closed set of 50 streams with a record and a vote each, which has had two checkpoints.
func votedSet(t *testing.T) (dir string) {
	dir = testenv.MemDir(t)
	for _, half := range []int{0, 25} {
		set := open(t, dir, nil)
		for i := half; i < half+25; i++ {
			var b streams.Batch
			b.Append(fmt.Sprint(i), record(fmt.Sprint(i), 1, 20))
			b.SetMeta(fmt.Sprint(i), "vote", record("vote", uint64(i), 20))
			require.NoError(t, set.Commit(&b))
		}
		require.NoError(t, set.Close())
	}
	return dir
}

func TestADamagedValueCostsOnlyItself(t *testing.T) {
	t.Parallel()
	dir := votedSet(t)
	damage(t, dir, record("vote", 7, 20))
	_, err := streams.Open(dir, nil)
	require.ErrorIs(t, err, wal.ErrCorrupt)

	for _, readOnly := range []bool{true, false} {
		set := open(t, dir, &wal.Options{ReadOnly: readOnly})
		assert.True(t, set.Recovery().RolledBack)
		losses, err := set.Losses(t.Context())
		require.NoError(t, err)
		assert.Equal(t, streams.Losses{Values: []streams.LostValue{{Stream: "7", Key: "vote"}}}, losses)
		assert.Empty(t, set.Stream("7").MetaKeys())
		assert.Equal(t, string(record("vote", 8, 20)), metaOf(set, "8", "vote"))
		requireIntact(t, set.Stream("7"), 1, 20)
		require.NoError(t, set.Close())
		salvage(t, dir)
	}
	require.NoError(t, wal.AcceptRollback(dir, nil))
	assert.False(t, open(t, dir, &wal.Options{RefuseRollback: true}).Recovery().RolledBack)
}

func TestABackupHealsWhatAnEarlierSalvageLost(t *testing.T) {
	t.Parallel()
	dir, backup := votedSet(t), filepath.Join(testenv.MemDir(t), "backup")
	set := open(t, dir, nil)
	require.NoError(t, errors.Join(set.Backup(t.Context(), backup, nil), set.Close()))
	damage(t, dir, record("vote", 7, 20))
	damage(t, dir, record("9", 1, 20))
	salvage(t, dir)
	set = open(t, dir, nil)
	fill(t, set.Stream("9"), 1, 20)
	require.NoError(t, set.Close())

	salvage(t, dir, backup)
	set = open(t, dir, nil)
	assert.Equal(t, string(record("vote", 7, 20)), metaOf(set, "7", "vote"))
	requireIntact(t, set.Stream("9"), 2, 20)
}

func TestABackupHealsALostLastSegment(t *testing.T) {
	t.Parallel()
	dir, backup := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "backup")
	set := open(t, dir, small())
	fill(t, set.Stream("s"), 100, 1000)
	require.NoError(t, set.Close())
	set = open(t, dir, &wal.Options{ReadOnly: true})
	segments := set.Log().Segments()
	require.NoError(t, errors.Join(set.Backup(t.Context(), backup, nil), set.Close(), os.Remove(segments[len(segments)-1].Path)))
	salvage(t, dir, backup)
	set = open(t, dir, small())
	requireIntact(t, set.Stream("s"), 100, 1000)
	assert.False(t, set.Recovery().RolledBack)
}

func TestALostSectorOfTheLatestCheckpointCostsNothing(t *testing.T) {
	t.Parallel()
	dir := votedSet(t)
	set := open(t, dir, &wal.Options{ReadOnly: true})
	want, err := contentsOf(set)
	require.NoError(t, err)
	piece, err := set.Log().Read(set.Stats().Log.Next - 2)
	require.NoError(t, err)
	segments := set.Log().Segments()
	path := segments[len(segments)-1].Path
	file, err := os.ReadFile(path)
	require.NoError(t, errors.Join(err, set.Close()))
	at := bytes.LastIndex(file, piece)
	clear(file[at-40 : at+8])
	require.NoError(t, os.WriteFile(path, file, 0o600))
	salvage(t, dir)
	set = open(t, dir, nil)
	got, err := contentsOf(set)
	require.NoError(t, err)
	assert.True(t, want.equal(got))
	losses, err := set.Losses(t.Context())
	require.NoError(t, err)
	assert.Zero(t, losses)
}

func TestASetWithoutAnyCheckpointIsPutTogetherFromItsCopies(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	idle := set.Stream("idle")
	fill(t, idle, 30, 1000)
	require.NoError(t, errors.Join(idle.TruncateFront(11), idle.SetMeta("vote", []byte("3"))))
	churn(t, set, 200, func() {})
	set.Settle()
	require.NoError(t, errors.Join(set.MoveAround(func() {}), set.Close()))

	set = open(t, dir, &wal.Options{ReadOnly: true})
	var pieces [][]byte
	for r, err := range set.Log().Records(set.Stats().Log.First) {
		require.NoError(t, err)
		if _, ok := format.ParsePiece(r.Data); ok && bytes.Contains(r.Data, []byte("idle")) {
			pieces = append(pieces, r.Data)
		}
	}
	require.NoError(t, set.Close())
	for _, piece := range pieces {
		damage(t, dir, piece)
	}
	salvage(t, dir)
	set = open(t, dir, small())
	requireIntact(t, set.Stream("idle"), 20, 1000)
	requireIntact(t, set.Stream("busy"), 5, 2000)
	assert.Equal(t, "3", metaOf(set, "idle", "vote"))
}

func TestARecordAfterALostHeaderIsNotTakenForOne(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	set, dir := open(t, filepath.Join(root, "set"), nil), filepath.Join(root, "copy")
	fill(t, set.Stream("victim"), 1, 10)
	at := set.Stats().Log.Next
	lookalike := format.Header{At: at + 2, Steps: []format.Step{{Kind: format.Delete, Stream: "victim"}}}
	_, err := set.Stream("s").Append(nil, lookalike.Encode(nil))
	require.NoError(t, err)
	header, err := set.Log().Read(at)
	require.NoError(t, errors.Join(err, set.Backup(t.Context(), dir, nil)))
	damage(t, dir, header)
	salvage(t, dir)
	requireIntact(t, open(t, dir, nil).Stream("victim"), 1, 10)
}

// An older format did not record that a salvage had lost something.
func TestALossThatTheLogKnowsNothingOfRollsItBack(t *testing.T) {
	t.Parallel()
	dir := votedSet(t)
	log, err := wal.Open(dir, &wal.Options{Owner: streams.Owner})
	require.NoError(t, err)
	require.NoError(t, errors.Join(log.Skip(log.Stats().Next+2), log.Close()))
	assert.True(t, open(t, dir, &wal.Options{ReadOnly: true}).Recovery().RolledBack)
	_, err = streams.Open(dir, &wal.Options{RefuseRollback: true})
	require.ErrorIs(t, err, wal.ErrRolledBack)
	require.NoError(t, wal.AcceptRollback(dir, nil))
	assert.False(t, open(t, dir, nil).Recovery().RolledBack)
}
