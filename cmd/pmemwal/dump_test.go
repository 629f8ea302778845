package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDumpRange(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n", "append", dir)
	for flags, want := range map[string]string{
		"--from 9":         "9\n10\n",
		"--to 2":           "1\n2\n",
		"--from 3 --to 5":  "3\n4\n5\n",
		"--from 4 --to 4":  "4\n",
		"--from 9 --to 99": "9\n10\n",
		"--from 010":       "10\n",
		"--from 11":        "",
	} {
		assert.Equal(t, want, succeed(t, "", append([]string{"dump", dir}, strings.Fields(flags)...)...), flags)
	}
	got := pmemwal("", "dump", dir, "--from", "12")
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stderr, "12")
}

func TestDumpPrintsUpToDamage(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "sound\nspoiled\nlater\n", "append", dir)
	segments, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	require.NotEmpty(t, segments)
	data, err := os.ReadFile(segments[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(segments[0], bytes.Replace(data, []byte("spoiled"), []byte("SPOILED"), 1), 0o600))

	got := pmemwal("", "dump", dir)
	assert.Equal(t, exitFailed, got.status)
	assert.Equal(t, "sound\n", got.stdout)
	assert.Contains(t, got.stderr, segments[0])
	assert.Equal(t, "sound\n", succeed(t, "", "dump", dir, "--to", "1"))
}

func TestDumpReportsAFailedWrite(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "line\n", "append", dir)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	require.NoError(t, output.Close())

	var stderr strings.Builder
	assert.Equal(t, exitFailed, run(t.Context(), []string{"dump", dir}, nil, output, &stderr))
	assert.Contains(t, stderr.String(), output.Name())
}
