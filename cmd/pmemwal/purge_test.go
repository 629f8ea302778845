package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func hasSecret(t *testing.T, dir string) bool {
	t.Helper()
	for _, content := range contents(t, dir) {
		if strings.Contains(content, "SECRET") {
			return true
		}
	}
	return false
}

func TestPurgeOfADeletedStream(t *testing.T) {
	dir, before, after := t.TempDir(), t.TempDir(), t.TempDir()
	commitTo(t, dir, func(b *streams.Batch) {
		b.Append("SECRET name", []byte("SECRET record"))
		b.Append("stays", []byte("x"))
	})
	commitTo(t, dir, func(b *streams.Batch) { b.Delete("SECRET name") })
	succeed(t, "", "backup", dir, before)
	for _, set := range []string{dir, before} {
		assert.Empty(t, failWith(t, "give --stream", "", "dump", set).stdout)
		assert.Empty(t, failWith(t, "has no stream", "", "dump", set, "--stream=SECRET name").stdout)
	}
	require.True(t, hasSecret(t, dir))

	succeed(t, "", "purge", dir)
	succeed(t, "", "backup", dir, after)
	assert.False(t, hasSecret(t, dir))
	assert.False(t, hasSecret(t, after))
	assert.Equal(t, "x\n", succeed(t, "", "dump", dir, "--stream=stays"))
	failWith(t, "is a backup", "", "purge", before)
}

func TestPurgeHonoursOwners(t *testing.T) {
	for owner, flags := range map[string][]string{"": nil, "app": {"--owner=app"}, "pmemkit/raftstore": nil} {
		dir := t.TempDir()
		log, err := wal.Open(dir, &wal.Options{Owner: owner})
		require.NoError(t, err)
		_, err = log.Append([]byte("SECRET"), []byte("stays"))
		require.NoError(t, errors.Join(err, log.TruncateFront(2), log.Close()))

		failWith(t, "owner", "", "purge", dir, "--owner=another")
		if flags != nil {
			failWith(t, "--owner", "", "purge", dir)
		}
		require.True(t, hasSecret(t, dir))
		succeed(t, "", append([]string{"purge", dir}, flags...)...)
		assert.False(t, hasSecret(t, dir))
		assert.Equal(t, "stays\n", succeed(t, "", "dump", dir))
		found, _ := peek(dir, new(wal.Options))
		assert.Equal(t, provenance{Owner: owner}, found)
	}
}

func TestPurgeLeavesABackupOne(t *testing.T) {
	dir, mirror, history := t.TempDir(), t.TempDir(), t.TempDir()
	succeed(t, "SECRET\ntwo\n", "append", dir)
	succeed(t, "", "backup", dir, mirror)
	succeed(t, "", "backup", dir, history, "--history")
	for _, log := range []string{dir, history} {
		succeed(t, "", "truncate", log, "--front=2", "--apply")
		succeed(t, "", "purge", log)
	}
	before := contents(t, mirror)
	failWith(t, "is a backup", "", "purge", mirror)
	assert.Equal(t, before, contents(t, mirror))

	succeed(t, "three\n", "append", dir)
	assert.Contains(t, succeed(t, "", "backup", dir, mirror, "--must-exist"), "(mirror)")
	assert.Contains(t, succeed(t, "", "backup", dir, history, "--must-exist"), "(history)")
	assert.Equal(t, "two\nthree\n", succeed(t, "", "dump", history))
	assert.False(t, hasSecret(t, history))
}

func TestPurgeErasesTheBuffer(t *testing.T) {
	dir, buffers := t.TempDir(), t.TempDir()
	buffer, typo := filepath.Join(buffers, "buffer"), filepath.Join(buffers, "typo")
	succeed(t, "one\nSECRET\nthree\n", "append", dir, "--buffer", buffer, "--buffer-size=64K")
	succeed(t, "", "truncate", dir, "--front=3", "--apply")
	require.False(t, hasSecret(t, buffers), "Close zeroes it")
	// An older release left its records there.
	content, err := os.ReadFile(buffer)
	require.NoError(t, err)
	copy(content[8192:], "SECRET")
	require.NoError(t, os.WriteFile(buffer, content, 0o600))

	failWith(t, typo, "", "purge", dir, "--buffer", typo)
	_, err = os.Stat(typo)
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.Contains(t, succeed(t, "", "purge", dir, "--buffer", buffer), buffer)
	assert.False(t, hasSecret(t, buffers))
	assert.False(t, hasSecret(t, dir))
}
