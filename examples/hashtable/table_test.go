package main

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func newPath(t *testing.T) string { return filepath.Join(testenv.MemDir(t), "table") }

func TestBehavesAsAMap(t *testing.T) {
	const capacity = 8
	path, random, want := newPath(t), rand.New(rand.NewPCG(1, 1)), map[string]string{}
	for range 20 {
		table, err := Open(path, capacity)
		require.NoError(t, err)
		for range 100 {
			key := strings.Repeat("\xff", random.IntN(12))
			value := strings.Repeat("v", MaxEntrySize-len(key))[:random.IntN(3)*(MaxEntrySize-len(key))/2]
			got, err := table.Get(key)
			old, exists := want[key]
			require.Equal(t, old, got)
			if exists {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, ErrNotFound)
			}
			switch {
			case random.IntN(4) == 0:
				require.NoError(t, table.Delete(key))
				delete(want, key)
			case !exists && len(want) == capacity:
				require.ErrorIs(t, table.Put(key, value), ErrFull)
			default:
				require.NoError(t, table.Put(key, value))
				want[key] = value
			}
		}
		require.ErrorIs(t, table.Put("k", strings.Repeat("v", MaxEntrySize)), ErrTooLarge)
		all, err := table.All()
		require.NoError(t, err)
		require.Equal(t, want, all)
		require.NoError(t, table.Close())
	}
}

func TestRefusedFilesAreLeftAlone(t *testing.T) {
	path, l := newPath(t), layout{capacity: 1}
	require.NoError(t, run(nil, 1, []string{path, "put", "key", "value"}))
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	withWord := func(off, word int64) []byte {
		content := slices.Clone(whole)
		binary.NativeEndian.PutUint64(content[off:], uint64(word))
		return content
	}
	for name, c := range map[string]struct {
		content []byte
		want    error
	}{
		"short text":       {[]byte("hi"), ErrNotTable},
		"zeros, then data": {append(make([]byte, 9000), 1), ErrNotTable},
		"cut short":        {whole[:len(whole)-1], ErrDamaged},
		"no capacity":      {withWord(0, magic), ErrDamaged},
		"wild link":        {withWord(l.bucket(0), -256), ErrDamaged},
		"loop":             {withWord(l.cell(0), l.cell(0)), ErrDamaged},
		"changed value":    {withWord(l.cell(0)+keyAt+3, 0), ErrDamaged},
		"wild lengths":     {withWord(l.cell(0)+lengthsAt, -1), ErrDamaged},
	} {
		require.NoError(t, os.WriteFile(path, c.content, 0o600))
		_, err := Open(path, 100)
		assert.ErrorIs(t, err, c.want, name)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, c.content, after, name)
	}
}

func TestCommand(t *testing.T) {
	path := newPath(t)
	var out strings.Builder
	command := func(args ...string) error { return run(&out, 2, append([]string{path}, args...)) }
	assert.ErrorIs(t, command("list"), fs.ErrNotExist)
	assert.ErrorIs(t, command("put", "key"), errUsage)
	assert.ErrorContains(t, run(nil, MaxCapacity+1, []string{path, "put", "a", "1"}), "capacity")
	assert.NoFileExists(t, path)

	require.NoError(t, command("put", "b", "\x1b[2J"))
	require.NoError(t, command("put", "a", "1"))
	assert.ErrorIs(t, command("put", "c", "1"), ErrFull)
	require.NoError(t, command("put", "a", "2"))
	require.NoError(t, command("get", "a"))
	require.NoError(t, command("list"))
	require.NoError(t, command("delete", "a"))
	assert.ErrorIs(t, command("get", "a"), ErrNotFound)
	assert.Equal(t, `"2"`+"\n"+`"a" "2"`+"\n"+`"b" "\x1b[2J"`+"\n", out.String())
}

func TestCommandsTakeTurns(t *testing.T) {
	path := newPath(t)
	var commands sync.WaitGroup
	for n := range 20 {
		commands.Go(func() { assert.NoError(t, run(nil, 20, []string{path, "put", fmt.Sprint(n), ""})) })
	}
	commands.Wait()
	var out strings.Builder
	require.NoError(t, run(&out, 0, []string{path, "list"}))
	assert.Equal(t, 20, strings.Count(out.String(), "\n"))
}
