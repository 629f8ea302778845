package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// contents returns the bytes of each file in dir.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestAPackagesLogIsNotForEditing(t *testing.T) {
	advices := map[string]string{streams.Owner: "give --stream", "pmemkit/raftstore": "only that package"}
	for owner, advice := range advices {
		dir := t.TempDir()
		log, err := wal.Open(dir, &wal.Options{Owner: owner})
		require.NoError(t, err)
		_, err = log.Append([]byte("one"), []byte("two"))
		require.NoError(t, err)
		require.NoError(t, log.SetMeta("vote", []byte("7")))
		require.NoError(t, log.Close())
		before := contents(t, dir)

		for _, edit := range []string{"append", "truncate --back 2 --apply", "meta vote --set 3", "meta vote --delete"} {
			args := slices.Insert(strings.Fields(edit), 1, dir)
			for _, got := range []result{pmemwal("x\n", args...), pmemwal("x\n", append(args, "--owner", owner)...)} {
				assert.Equal(t, exitFailed, got.status, edit)
				assert.Contains(t, got.stderr, owner, edit)
				assert.Contains(t, got.stderr, advice, edit)
			}
		}
		assert.Equal(t, before, contents(t, dir))

		assert.Equal(t, exitFailed, pmemwal("", "repair", dir, "--apply").status)
		assert.Equal(t, owner == streams.Owner, pmemwal("", "repair", dir, "--apply", "--owner", owner).status == exitFailed)
	}
}

func TestAnOwnerStaysData(t *testing.T) {
	const owner = "é\x1b[2J\nstate: \"\x7f\u009b\u202e\U000e0001"
	dir := t.TempDir()
	succeed(t, "", "append", dir, "--owner", owner)
	isControl := func(char rune) bool { return char != '\n' && !strconv.IsGraphic(char) }
	for _, command := range []string{"info", "verify"} {
		assert.Contains(t, succeed(t, "", command, dir), "owner:   "+strconv.Quote(owner)+"\n")

		text := succeed(t, "", command, dir, "--json")
		assert.False(t, strings.ContainsFunc(text, isControl), "%q", text)
		var got provenance
		require.NoError(t, json.Unmarshal([]byte(text), &got))
		assert.Equal(t, owner, got.Owner)
	}
	assert.Contains(t, pmemwal("", "append", dir).stderr, strconv.Quote(owner))
}
