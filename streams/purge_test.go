package streams_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

const secret = "SECRET"

// dropSecrets writes the secret into records, keys, values and a name among others that stay, and drops it in every way.
func dropSecrets(set *streams.Set, rounds int) error {
	data := bytes.Repeat([]byte(secret), 200)
	for round := range uint64(rounds) {
		var b streams.Batch
		b.Append("kept", record("kept", round+1, 500))
		for _, name := range []string{"front", "back", "reset", secret} {
			b.Append(name, data)
		}
		b.SetMeta("kept", "overwritten", data)
		b.SetMeta("kept", secret, []byte("value"))
		if err := set.Commit(&b); err != nil {
			return err
		}
	}
	var b streams.Batch
	b.TruncateFront("front", uint64(rounds)+1)
	b.TruncateBack("back", 1)
	b.Reset("reset", 7)
	b.SetMeta("kept", "overwritten", []byte("public"))
	b.SetMeta("kept", secret, nil)
	b.Delete(secret)
	return errors.Join(set.Checkpoint(), set.Defer(&b))
}

// findSecret searches the files at the paths, and those directly in them.
func findSecret(paths ...string) error {
	for _, path := range paths {
		if names, err := vfs.ReadDir(path); err == nil {
			for _, name := range names {
				if err := findSecret(filepath.Join(path, name)); err != nil {
					return err
				}
			}
			continue
		}
		file, err := vfs.Open(path, os.O_RDONLY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		size, _ := file.Size()
		content := make([]byte, size)
		_, _ = file.ReadAt(content, 0) // a writer may be shortening it
		if err := file.Close(); err != nil || bytes.Contains(content, []byte(secret)) {
			return errors.Join(err, fmt.Errorf("%s has the secret", path))
		}
	}
	return nil
}

func TestPurgeLeavesNoDroppedByte(t *testing.T) {
	t.Parallel()
	for _, buffered := range []bool{false, true} {
		root, opts := testenv.MemDir(t), small()
		if buffered {
			opts.BufferPath, opts.BufferSize = filepath.Join(root, "buffer"), 64<<10
		}
		set := open(t, filepath.Join(root, "set"), opts)
		require.NoError(t, dropSecrets(set, 100))
		require.Error(t, findSecret(root))
		var writers sync.WaitGroup
		for i := range 3 {
			writers.Go(func() {
				for index := uint64(1); index <= 300; index++ {
					_, err := set.Stream(fmt.Sprint(i)).Append(record(fmt.Sprint(i), index, 300))
					assert.NoError(t, err)
				}
			})
		}
		assert.NoError(t, set.Purge(t.Context()))
		assert.NoError(t, set.Backup(t.Context(), filepath.Join(root, "backup"), nil))
		assert.NoError(t, findSecret(root))
		writers.Wait()
		require.NoError(t, set.Close())
		assert.ErrorIs(t, set.Purge(t.Context()), wal.ErrClosed)

		set = open(t, filepath.Join(root, "set"), opts)
		requireIntact(t, set.Stream("kept"), 100, 500)
		requireIntact(t, set.Stream("2"), 300, 300)
		assert.Equal(t, "public", metaOf(set, "kept", "overwritten"))
	}
}

func TestPowerLossDuringPurge(t *testing.T) {
	t.Parallel()
	const rounds = 15
	for medium := range 3 {
		h := &history{medium: medium}
		work := func(m *pmemtest.Machine) error {
			set, err := streams.Open(h.place(m))
			if err != nil {
				return err
			}
			for acked, step := range []func() error{
				func() error { return errors.Join(dropSecrets(set, rounds), set.Commit(nil)) },
				func() error { return set.Purge(t.Context()) },
			} {
				if err := step(); err != nil {
					return errors.Join(err, set.Close())
				}
				m.Ack(acked + 1)
			}
			return set.Close()
		}
		check := func(m *pmemtest.Machine, acked int) error {
			dir, opts := h.place(m)
			if err := findSecret(dir, opts.BufferPath); acked == 2 && err != nil {
				return err
			}
			set, err := streams.Open(dir, opts)
			if err != nil {
				return err
			}
			got, err := contentsOf(set)
			if acked > 0 && (len(got) != 4 || len(got["kept"].records) != rounds || set.Recovery().RolledBack) {
				err = errors.Join(err, fmt.Errorf("it holds %v", got))
			}
			return errors.Join(err, set.Close())
		}
		pmemtest.Run(t, pmemtest.Test{Work: work, Check: check, States: *crashStates / 3, Schedules: 1})
	}
}
