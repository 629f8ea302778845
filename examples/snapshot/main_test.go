package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

// snapshotted returns a directory whose first ten words are only in its snapshot.
func snapshotted(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	_, err := count(dir, strings.Fields(strings.Repeat("a \xff ", recordsPerSnapshot/2)))
	require.NoError(t, err)
	return dir
}

func TestCountsComeFromTheSnapshotAndTheLog(t *testing.T) {
	dir := snapshotted(t)
	_, err := count(dir, []string{"a", "b"})
	require.NoError(t, err)
	counts, err := count(dir, nil)
	require.NoError(t, err)
	assert.Equal(t, map[string]int{`"a"`: 6, `"b"`: 1, `"\xff"`: 5}, counts)
}

func TestALostSnapshotIsAnError(t *testing.T) {
	dir := snapshotted(t)
	require.NoError(t, os.Remove(filepath.Join(dir, "snapshot")))
	_, err := count(dir, nil)
	assert.ErrorIs(t, err, wal.ErrNotFound)
}

func TestALostLogIsAnError(t *testing.T) {
	dir := snapshotted(t)
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "log")))
	_, err := count(dir, nil)
	assert.ErrorContains(t, err, "belongs to another log")
}

func TestTheGuidesRecipeIsThisProgram(t *testing.T) {
	guide, err := os.ReadFile("../../docs/guide.md")
	require.NoError(t, err)
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)
	recipe := regexp.MustCompile("(?s)(func replay.*?)```").FindSubmatch(guide)
	require.NotNil(t, recipe)
	assert.Contains(t, string(source), string(recipe[1]))
}
