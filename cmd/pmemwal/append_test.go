package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// requireSame compares digests, because a diff of megabytes helps nobody.
func requireSame(t *testing.T, want, got string) {
	t.Helper()
	require.Equal(t, sha256.Sum256([]byte(want)), sha256.Sum256([]byte(got)), "want %d bytes, got %d", len(want), len(got))
}

func TestAppendKeepsBytes(t *testing.T) {
	for name, input := range map[string]string{
		"nothing":        "",
		"empty lines":    "\n\n\n",
		"CRLF and a BOM": "\ufeffone\r\ntwo\r\n\r\n",
		"binary":         "\x00\x00\n\xff\xfe\x1b[2J\\n\r\x1a\n",
		"megabytes":      "before\n" + strings.Repeat("0123456789", 300_000) + "\nafter\n",
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			assert.Empty(t, succeed(t, input, "append", dir))
			requireSame(t, input, succeed(t, "", "dump", dir))
		})
	}
}

func TestLastLineNeedsNoNewline(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "one\ntwo", "append", dir)
	succeed(t, "three", "append", dir, "--must-exist", "--method", "FSYNC", "--segment-size", "64k")
	assert.Equal(t, "one\ntwo\nthree\n", succeed(t, "", "dump", dir))
}

// roundTripGoAPI passes the Go distribution's API lists through a log, one run
// of append for each, and returns what the last run wrote to standard error.
func roundTripGoAPI(t *testing.T, dir string, flags ...string) (stderr string) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	paths, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(goroot)), "api", "go1*.txt"))
	require.NoError(t, err)
	if len(paths) == 0 {
		testenv.SkipOutsideCI(t, errors.New("this Go distribution has no api directory"))
	}
	minLines := 100_000
	if testing.Short() {
		paths, minLines = paths[len(paths)-2:], 100
	}
	var want strings.Builder
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		want.Write(text)
		got := pmemwal(string(text), append([]string{"append", dir}, flags...)...)
		require.Equal(t, exitDone, got.status, got.stderr)
		stderr = got.stderr
	}
	require.Greater(t, strings.Count(want.String(), "\n"), minLines)
	requireSame(t, want.String(), succeed(t, "", "dump", dir))
	return stderr
}

func TestGoAPIOnDisk(t *testing.T) {
	roundTripGoAPI(t, t.TempDir(), "--segment-size", "4M")
}

func TestGoAPIOnForcedPmem(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	stderr := roundTripGoAPI(t, testenv.MemDir(t), "--segment-size", "4M", "--method", "pmem_drain")
	assert.Contains(t, stderr, "not power-safe")

	got := pmemwal("line\n", "append", testenv.MemDir(t), "--require-pmem")
	assert.Equal(t, exitFailed, got.status)
}

func TestAppendCommitsWhileItWaitsForInput(t *testing.T) {
	dir := t.TempDir()
	pause := readerFunc(func([]byte) (int, error) {
		committed := func() bool { return pmemwal("", "dump", dir).stdout == "one\ntwo\n" }
		assert.Eventually(t, committed, time.Minute, time.Millisecond)
		return 0, io.EOF
	})
	input := io.MultiReader(strings.NewReader("one\ntwo\nthr"), pause, strings.NewReader("ee\n"))
	got := pmemwalFrom(input, "append", dir)
	require.Equal(t, exitDone, got.status, got.stderr)
	assert.Equal(t, "one\ntwo\nthree\n", succeed(t, "", "dump", dir))
}

func TestLinesAreBatchesThatShareCommits(t *testing.T) {
	const lines = 50_000
	log, err := wal.Open(t.TempDir(), &wal.Options{Method: walfile.Fdatasync})
	require.NoError(t, err)
	defer log.Close()
	a := newAppender(log)
	_, err = a.run(t.Context(), strings.NewReader(strings.Repeat("a line\n", lines)), 100, a.append)
	require.NoError(t, err)
	assert.Equal(t, appended{First: 1, Next: lines + 1, Records: lines}, a.appended)
	stats := log.Stats()
	assert.EqualValues(t, lines, stats.Appends)
	assert.Less(t, stats.Commits, stats.Appends)
}

func TestRefusedLineKeepsThoseBeforeIt(t *testing.T) {
	dir := t.TempDir()
	log, err := wal.Open(dir, &wal.Options{MaxRecordSize: 1})
	require.NoError(t, err)
	defer log.Close()
	a := newAppender(log)
	line, err := a.run(t.Context(), strings.NewReader("1\n2\n3\n4\n5\nsix\n7\n"), 100, a.append)
	require.ErrorIs(t, err, wal.ErrTooLarge)
	assert.EqualValues(t, 6, line)
	assert.Equal(t, "1\n2\n3\n4\n5\n", succeed(t, "", "dump", dir))
}

func TestFullLogNamesTheFirstLineLeftOut(t *testing.T) {
	dir := t.TempDir()
	got := pmemwal(strings.Repeat("a line\n", 1000), "append", dir, "--max-size", "4K")
	assert.Equal(t, exitFailed, got.status)
	kept := strings.Count(succeed(t, "", "dump", dir), "\n")
	assert.Positive(t, kept)
	assert.Contains(t, got.stderr, fmt.Sprintf("stopped at line %d ", kept+1))
}

func TestEndlessLineStopsAtTheLimit(t *testing.T) {
	dir := t.TempDir()
	read := 0
	endless := readerFunc(func(p []byte) (int, error) {
		clear(p)
		read += len(p)
		return len(p), nil
	})
	got := pmemwalFrom(io.MultiReader(strings.NewReader("one\ntwo\n"), endless), "append", dir, "--max-record-size", "3M")
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stderr, "line 3")
	assert.Contains(t, got.stderr, "longer than 3 MiB; --max-record-size")
	assert.Equal(t, 3<<20+1, read)
	assert.Equal(t, "one\ntwo\n", succeed(t, "", "dump", dir))
}

func TestReadErrorDropsOnlyTheUnfinishedLine(t *testing.T) {
	dir := t.TempDir()
	got := pmemwalFrom(io.MultiReader(strings.NewReader("one\ntw"), iotest.ErrReader(errors.New("input broke"))), "append", dir)
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stderr, "line 2")
	assert.Contains(t, got.stderr, "input broke")
	assert.Equal(t, "one\n", succeed(t, "", "dump", dir))
}

func TestAppendMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	dir := t.TempDir()
	succeed(t, "line\n", "append", dir, "--mode", "700")
	info, err := os.Stat(filepath.Join(dir, "control"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestNewFilesTakeAfterTheLog(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	t.Chdir(t.TempDir())
	succeed(t, "one\n", "append", "log", "--mode", "700")
	succeed(t, numbered(1, 9000), "append", "log")
	succeed(t, "", "backup", "log", "copy")
	spoil(t, "log", "rec-0050")
	succeed(t, "", "salvage", "log", "--apply", "--no-copy")
	paths, err := filepath.Glob("*/*.wal")
	require.NoError(t, err)
	require.Greater(t, len(paths), 2)
	for _, path := range paths {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o700), info.Mode().Perm(), path)
	}
}
