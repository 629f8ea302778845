package streams_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestABadBatchChangesNothing(t *testing.T) {
	t.Parallel()
	set := open(t, testenv.MemDir(t), &wal.Options{MaxRecordSize: 1 << 20})
	fill(t, set.Stream("s"), 3, 10)
	require.NoError(t, set.Stream("end").Reset(math.MaxUint64))
	want, err := contentsOf(set)
	require.NoError(t, err)
	large := make([]byte, 1<<20+1)
	for why, c := range map[string]struct {
		step func(*streams.Batch)
		err  error
	}{
		"not 0":            {func(b *streams.Batch) { b.Append("", nil) }, fs.ErrInvalid},
		"not 256":          {func(b *streams.Batch) { b.Delete(strings.Repeat("n", 256)) }, fs.ErrInvalid},
		"MaxRecordSize":    {func(b *streams.Batch) { b.SetMeta("s", "k", large) }, wal.ErrTooLarge},
		"a key of":         {func(b *streams.Batch) { b.SetMeta("s", string(large), nil) }, wal.ErrTooLarge},
		"next, which is 5": {func(b *streams.Batch) { b.AppendAt("s", 4, nil) }, streams.ErrConflict},
		"holds 1 to 4":     {func(b *streams.Batch) { b.TruncateFront("s", 6) }, wal.ErrNotFound},
		"start at 1":       {func(b *streams.Batch) { b.Reset("s", 0) }, fs.ErrInvalid},
		"no more can be":   {func(b *streams.Batch) { b.Append("end", nil) }, wal.ErrTooLarge},
		"too large": {func(b *streams.Batch) {
			for range 1600 {
				b.Append("s", large[1:])
			}
		}, wal.ErrTooLarge},
	} {
		var b streams.Batch
		b.Append("s", nil)
		b.SetMeta("new", "key", []byte("value"))
		c.step(&b)
		err := set.Commit(&b)
		assert.ErrorIs(t, err, c.err)
		assert.ErrorContains(t, err, why)
	}
	require.NoError(t, set.Commit(nil))
	got, err := contentsOf(set)
	require.NoError(t, err)
	assert.True(t, want.equal(got))
	_, err = set.Stream("").Read(1)
	assert.ErrorIs(t, err, fs.ErrInvalid)
}

func TestClosedAndReadOnly(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, nil)
	fill(t, set.Stream("s"), 2, 10)
	require.NoError(t, set.Close())
	_, err := set.Stream("s").Read(1)
	assert.ErrorIs(t, err, wal.ErrClosed)
	assert.ErrorIs(t, set.Stream("s").Reset(5), wal.ErrClosed)
	assert.ErrorIs(t, set.Close(), wal.ErrClosed)

	s := open(t, dir, &wal.Options{ReadOnly: true}).Stream("s")
	data, err := s.Read(2)
	require.NoError(t, err)
	assert.Equal(t, record("s", 2, 10), data)
	_, err = s.Read(3)
	assert.ErrorIs(t, err, wal.ErrNotFound)
	assert.ErrorIs(t, s.Reset(5), wal.ErrReadOnly)
}

func TestABatchTakesOneBarrier(t *testing.T) {
	t.Parallel()
	set := open(t, t.TempDir(), nil)
	fill(t, set.Stream("a"), 3, 10)
	var b streams.Batch
	b.TruncateBack("a", 2)
	b.Append("a", nil, nil)
	b.SetMeta("b", "vote", []byte{1})
	b.Reset("c", 9)
	before := set.Stats().Log
	require.NoError(t, set.Commit(&b))
	assert.Equal(t, before.Commits+1, set.Stats().Log.Commits)
}

func TestOpenReadsACheckpointAndTheTail(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	set := open(t, filepath.Join(root, "closed"), small())
	fill(t, set.Stream("s"), 1000, 8<<10)
	require.NoError(t, set.Checkpoint())
	fill(t, set.Stream("s"), 1, 10)
	require.NoError(t, set.Backup(t.Context(), filepath.Join(root, "live"), nil))
	require.NoError(t, set.Close())
	spy := spyfs.Mount(t, root)
	for _, name := range []string{"closed", "live"} {
		_, next := open(t, filepath.Join(root, name), small()).Stream("s").Bounds()
		assert.EqualValues(t, 1002, next)
		var read int64
		for _, call := range spy.Take("read") {
			read += call.N
		}
		assert.Positive(t, read)
		assert.Less(t, read, int64(8<<20)/5)
	}
}

// lastOf drains an iteration on another goroutine, and then sends its error.
func lastOf(records iter.Seq2[wal.Record, error]) <-chan error {
	ended := make(chan error, 1)
	go func() {
		var last error
		for _, last = range records { //nolint:revive // only the last counts
		}
		ended <- last
	}()
	synctest.Wait()
	return ended
}

func TestHowAFollowerEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		dir := testenv.MemDir(t)
		spy := spyfs.Mount(t, dir)
		set := open(t, dir, nil)
		s := set.Stream("s")
		fill(t, s, 5, 10)

		ctx, cancel := context.WithCancel(t.Context())
		ended := lastOf(set.Stream("unwritten").Follow(ctx, 7))
		assert.Equal(t, []string{"s"}, set.Names())
		cancel()
		assert.ErrorIs(t, <-ended, context.Canceled)

		ended = lastOf(s.Follow(t.Context(), 1))
		var b streams.Batch
		b.TruncateBack("s", 5)
		b.Append("s", nil, nil)
		require.NoError(t, set.Commit(&b))
		assert.ErrorIs(t, <-ended, wal.ErrTruncated)

		require.NoError(t, s.TruncateFront(3))
		assert.ErrorIs(t, <-lastOf(s.Follow(t.Context(), 1)), wal.ErrNotFound)
		assert.NoError(t, <-lastOf(s.Records(7)))

		ended = lastOf(s.Follow(t.Context(), 3))
		require.NoError(t, set.Close())
		assert.ErrorIs(t, <-ended, wal.ErrClosed)

		s = open(t, dir, nil).Stream("s")
		ended = lastOf(s.Follow(t.Context(), 3))
		spy.Fail(syscall.EIO, "write")
		if _, err := s.Append(nil); err != nil { // on forced pmem there is no write to fail
			assert.ErrorIs(t, err, wal.ErrFailed)
			assert.ErrorIs(t, <-ended, wal.ErrFailed)
			_, next := s.Bounds()
			assert.EqualValues(t, 7, next)
		}
	})
}

func TestARetryAfterAFailureIsNoConflict(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	spy := spyfs.Mount(t, dir)
	set := open(t, dir, &wal.Options{Method: walfile.Fdatasync})
	fill(t, set.Stream("s"), 1, 10)
	var b streams.Batch
	b.AppendAt("s", 2, nil)
	spy.Fail(syscall.EIO, "write")
	require.ErrorIs(t, set.Commit(&b), wal.ErrFailed)
	assert.ErrorIs(t, set.Commit(&b), wal.ErrFailed)
}

func TestReadOnlyOpenBesideABusyWriterAlwaysSucceeds(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	require.NoError(t, set.Stream("idle").SetMeta("vote", []byte("3")))
	for i := range 199 {
		require.NoError(t, set.Stream(fmt.Sprint(i)).SetMeta("vote", make([]byte, 8)))
	}
	churn(t, set, 1, func() {})
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		defer close(done)
		for range 100 {
			seen, err := streams.Open(dir, &wal.Options{ReadOnly: true})
			if !assert.NoError(t, err) {
				return
			}
			vote, _ := seen.Stream("idle").Meta("vote")
			assert.Equal(t, "3", string(vote))
			assert.Len(t, seen.Names(), 201)
			assert.False(t, seen.Recovery().RolledBack)
			losses, err := seen.Losses(t.Context())
			assert.NoError(t, err)
			assert.Zero(t, losses)
			assert.NoError(t, seen.Close())
		}
	})
	defer reader.Wait()
	for {
		select {
		case <-done:
			return
		default:
			churn(t, set, 10, func() {})
		}
	}
}

func TestOptionsThatASetCannotHonourAreRefused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "set")
	for name, opts := range map[string]wal.Options{
		"DropOldest": {MaxSize: 1 << 20, DropOldest: true}, "MaxAge": {MaxAge: time.Hour}, "DropConsumed": {DropConsumed: true},
	} {
		_, err := streams.Open(dir, &opts)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, name)
	}
	require.NoDirExists(t, dir)

	set := open(t, dir, small())
	for name, opts := range map[string]wal.BackupOptions{"Next": {Next: 1}, "History": {Update: true, History: true}} {
		err := set.Backup(t.Context(), dir+".copy", &opts)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, name)
		require.NoDirExists(t, dir+".copy")
	}
}

func TestAnUpdatedBackupOpensAsASet(t *testing.T) {
	dir := t.TempDir()
	set := open(t, filepath.Join(dir, "set"), small())
	fill(t, set.Stream("idle"), 3, 100)
	for range 12 {
		fill(t, set.Stream("busy"), 40, 1000)
		require.NoError(t, set.Backup(t.Context(), filepath.Join(dir, "copy"), &wal.BackupOptions{Update: true}))
		want, err := contentsOf(set)
		require.NoError(t, err)
		copied := open(t, filepath.Join(dir, "copy"), &wal.Options{ReadOnly: true})
		got, err := contentsOf(copied)
		require.NoError(t, errors.Join(err, copied.Close()))
		require.Equal(t, want, got)
		_, next := set.Stream("busy").Bounds()
		require.NoError(t, set.Stream("busy").TruncateFront(next-2))
	}
}
