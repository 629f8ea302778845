package main

import (
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommands(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	kvstore := func(args ...string) string {
		var out strings.Builder
		require.NoError(t, run(append([]string{dir}, args...), &out))
		return out.String()
	}
	kvstore("set", "b", "\x1b[2J\n\xff")
	kvstore("set", "a", "")
	kvstore("set", "c", "gone")
	assert.Equal(t, "\"gone\"\n", kvstore("get", "c"))
	kvstore("delete", "c")
	assert.EqualError(t, run([]string{dir, "get", "c"}, io.Discard), `no key "c"`)
	assert.Equal(t, `"a" ""`+"\n"+`"b" "\x1b[2J\n\xff"`+"\n", kvstore("list"))
	assert.Regexp(t, `^50 writes in \d+ commits`, kvstore("load", "8", "50"))
	assert.Equal(t, 52, strings.Count(kvstore("list"), "\n"))
}

func TestMistakesCreateNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "typo")
	for _, line := range []string{"", "put a b", "set a", "list a", "load 0 1", "load 10001 1", "load 1 x"} {
		assert.ErrorIs(t, run(append([]string{dir}, strings.Fields(line)...), io.Discard), errUsage, line)
	}
	for _, line := range []string{"get a", "delete a", "list"} {
		err := run(append([]string{dir}, strings.Fields(line)...), io.Discard)
		assert.ErrorIs(t, err, fs.ErrNotExist, line)
		assert.ErrorContains(t, err, dir, line)
	}
	assert.NoDirExists(t, dir)
}
