package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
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
		"--last 2":         "9\n10\n",
		"--last 0":         "",
		"--last 2 --to 5":  "4\n5\n",
		"--last 99 --to 2": "1\n2\n",
		"--last 2 --hex":   "39\n3130\n",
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

// gappedLog holds the records 3, 4, 10 and 1<<40, each its own index, between gaps.
func gappedLog(t *testing.T) string {
	dir := t.TempDir()
	log, err := wal.Open(dir, nil)
	require.NoError(t, err)
	for _, index := range []uint64{3, 4, 10, 1 << 40} {
		require.NoError(t, log.Skip(index))
		_, err := log.Append(fmt.Append(nil, index))
		require.NoError(t, err)
	}
	require.NoError(t, log.Skip(1<<40+3))
	require.NoError(t, log.Close())
	return dir
}

func TestDumpPassesGaps(t *testing.T) {
	dir := gappedLog(t)
	got := pmemwal("", "dump", dir)
	assert.Equal(t, result{exitDone, "3\n4\n10\n1099511627776\n", `pmemwal: passed a gap: indexes 1 to 2
pmemwal: passed a gap: indexes 5 to 9
pmemwal: passed a gap: indexes 11 to 1099511627775
pmemwal: passed a gap: indexes 1099511627777 to 1099511627778
`}, got)
	for flags, want := range map[string]string{
		"--to 7":             "3\n4\n",
		"--from 6 --to 8":    "",
		"--from 6 --to 10":   "10\n",
		"--follow --to 12":   "3\n4\n10\n",
		"--last 1":           "1099511627776\n",
		"--last 3":           "4\n10\n1099511627776\n",
		"--last 2 --to 5000": "4\n10\n",
		"--last 9":           got.stdout,
	} {
		assert.Equal(t, want, succeed(t, "", append([]string{"dump", dir}, strings.Fields(flags)...)...), flags)
	}
}
