package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestVerifyAndRepair(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "one\ntwo\nthree\nfour\n", "append", dir)
	assert.Equal(t, "no damage: records 1 to 4\n", succeed(t, "", "verify", dir))

	paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	content, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(paths[0], bytes.Replace(content, []byte("three"), []byte("threw"), 1), 0o600))

	got := pmemwal("", "repair", dir)
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stdout, "would keep records 1 to 2 and drop records 3 to 4")
	assert.Contains(t, got.stderr, "--apply")

	got = pmemwal("", "verify", "--json", dir)
	assert.Equal(t, exitFailed, got.status)
	var found findings
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &found))
	assert.Equal(t, []place{{paths[0], 4096 + 80, 3, "checksum mismatch", 4}}, found.Damage)

	assert.Contains(t, succeed(t, "", "repair", dir, "--apply"), "dropped records 3 to 4; the next index is 3")
	succeed(t, "again\n", "append", dir)
	assert.Equal(t, "one\ntwo\nagain\n", succeed(t, "", "dump", dir))
}

func TestVerifyAndRepairCreateNothing(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "typo")
	for _, args := range [][]string{{"verify", missing}, {"repair", missing}, {"repair", missing, "--apply"}} {
		got := pmemwal("", args...)
		assert.Equal(t, exitFailed, got.status, args)
		assert.Contains(t, got.stderr, missing, args)
	}
	assert.NoDirExists(t, missing)
}
