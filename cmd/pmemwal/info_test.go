package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestInfo(t *testing.T) {
	dir := t.TempDir()
	log, err := wal.Open(dir, &wal.Options{Method: walfile.Fdatasync})
	require.NoError(t, err)
	_, err = log.Append([]byte("one"), []byte("two"), []byte("three"))
	require.NoError(t, err)
	require.NoError(t, log.TruncateFront(2))
	require.NoError(t, log.SetMeta("vote\xff", []byte("\x1b[2J")))

	text := succeed(t, "", "info", dir)
	for _, want := range []string{"records 2 to 3; the next index is 4", "80 B live, 64 KiB on disk", "method fdatasync", fmt.Sprintf("live writer (process %d)", os.Getpid()), "version 3", `"vote\xff" = "\x1b[2J"`} {
		assert.Contains(t, text, want)
	}
	assert.NotContains(t, text, "segment:")
	require.NoError(t, log.Close())

	var got description
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "", "info", "--json", dir, "--segments")), &got))
	assert.True(t, got.Closed)
	assert.Equal(t, []metaPair{{[]byte("vote\xff"), []byte("\x1b[2J")}}, got.Meta)
	require.Len(t, got.Segments, 1)
	assert.FileExists(t, got.Segments[0].Path)
	assert.Equal(t, got.DiskBytes, got.Segments[0].Size)
	assert.Equal(t, span{2, 4}, span{got.Segments[0].First, got.Segments[0].Next})
	assert.Zero(t, got.status)
	assert.Equal(t, 3, got.Version)

	missing := filepath.Join(dir, "typo")
	assert.Equal(t, exitFailed, pmemwal("", "info", missing).status)
	assert.NoDirExists(t, missing)
}

func TestInfoSaysThatForcedPmemIsNotPowerSafe(t *testing.T) {
	if testenv.WithForce(t, "1") {
		dir := t.TempDir()
		succeed(t, "line\n", "append", dir)
		assert.Contains(t, succeed(t, "", "info", dir), "medium forced, not power-safe")
	}
}

func TestInfoListsGaps(t *testing.T) {
	dir := gappedLog(t)
	var got description
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "", "info", "--json", dir)), &got))
	assert.Equal(t, 3, got.Version)
	assert.Equal(t, []span{{1, 3}, {5, 10}, {11, 1 << 40}, {1<<40 + 1, 1<<40 + 3}}, got.Gaps)
	t.Chdir(dir)
	for _, path := range []string{".", dir + "/", "../" + filepath.Base(dir)} {
		assert.Contains(t, succeed(t, "", "info", path), "gap:     indexes 5 to 9\n")
	}
}

func TestDumpAsJSON(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "\x00\xff\n\n", "append", dir)
	assert.Equal(t, []string{`{"index":1,"data":"AP8="}`, `{"index":2,"data":""}`}, strings.Fields(succeed(t, "", "dump", dir, "--json")))
}

func TestDumpFollows(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "one\n", "append", dir)
	reader, writer := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(t.Context(), []string{"dump", dir, "--follow", "--to", "3"}, nil, writer, io.Discard)
		_ = writer.Close()
	}()
	lines := bufio.NewScanner(reader)
	for _, step := range [][2]string{{"one", "two\n"}, {"two", "three\nfour\n"}, {"three", ""}} {
		require.True(t, lines.Scan())
		require.Equal(t, step[0], lines.Text())
		succeed(t, step[1], "append", dir)
	}
	assert.False(t, lines.Scan())
	assert.Equal(t, exitDone, <-status)
}

func TestVersionNamesTheBackEnd(t *testing.T) {
	assert.Contains(t, succeed(t, "", "--version"), "back end "+pmem.Backend)
}
