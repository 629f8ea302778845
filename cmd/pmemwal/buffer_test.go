package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestAppendThroughABuffer(t *testing.T) {
	t.Chdir(t.TempDir())
	for flag, size := range map[string]int64{"64K": 64 << 10, "1M": 1 << 20} {
		succeed(t, "line\n", "append", "log", "--buffer", "ring", "--buffer-size", flag)
		info, err := os.Stat("ring")
		require.NoError(t, err)
		assert.Equal(t, size, info.Size())
	}
	require.NoError(t, os.Remove("ring"))
	assert.Equal(t, "line\nline\n", succeed(t, "", "dump", "log"))
}

func TestBadBufferFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	for flags, want := range map[string]string{
		"--buffer-size 1M":               "--buffer-size needs --buffer",
		"--buffer ring --buffer-size 1K": "from 64 KiB to 4 GiB",
		"--buffer ring --buffer-size 5G": "from 64 KiB to 4 GiB",
	} {
		got := pmemwal("line\n", strings.Fields("append log "+flags)...)
		assert.Equal(t, exitUsage, got.status, flags)
		assert.Contains(t, got.stderr, want, flags)
	}
	assert.NoDirExists(t, "log")

	require.NoError(t, os.WriteFile("notes", []byte("precious"), 0o600))
	got := pmemwal("line\n", "append", "log", "--buffer", "notes")
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stderr, "holds other data")
	content, err := os.ReadFile("notes")
	require.NoError(t, err)
	assert.Equal(t, "precious", string(content))
}

func TestCommandsOnALogThatMovedWithItsBuffer(t *testing.T) {
	live := t.TempDir()
	log, err := wal.Open(filepath.Join(live, "log"), &wal.Options{BufferPath: filepath.Join(live, "ring"), BufferSize: 64 << 10})
	require.NoError(t, err)
	defer log.Close()
	line := strings.Repeat("x", 40_000) // too large for the ring
	_, err = log.Append([]byte(line))
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	require.NoError(t, testenv.CopyLive(".", live))

	for _, command := range []string{"append", "dump", "verify", "repair"} {
		got := pmemwal("", command, "log")
		assert.Equal(t, exitFailed, got.status, command)
		assert.Contains(t, got.stdout+got.stderr, "if the log has moved, give its path", command)
	}
	assert.Equal(t, line+"\n", succeed(t, "", "dump", "log", "--buffer", "ring"))
	for _, command := range []string{"verify", "repair"} {
		assert.Equal(t, "no damage: record 1\n", succeed(t, "", command, "log", "--buffer", "ring"))
	}
	assert.Contains(t, succeed(t, "", "repair", "log", "--apply"), "repaired: kept record 1")
	assert.Equal(t, line+"\n", succeed(t, "", "dump", "log"))
}
