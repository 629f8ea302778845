package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunGoesOnWhereItStopped(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "log")
	require.NoError(t, run(io.Discard, dir, []string{"one", ""}))
	require.ErrorContains(t, run(io.Discard, dir, []string{strings.Repeat("x", segmentSize)}), "over the limit")
	var out strings.Builder
	require.NoError(t, run(&out, dir, []string{"three"}))
	assert.Equal(t, "1: \"one\"\n2: \"\"\n3: \"three\"\n", out.String())
}

func TestMissingSegmentIsAnError(t *testing.T) {
	dir := t.TempDir()
	large := strings.Repeat("x", segmentSize-headerSize)
	require.NoError(t, run(io.Discard, dir, []string{large, large, large}))
	require.NoError(t, os.Remove(filepath.Join(dir, "00000000000000000002.seg")))
	assert.ErrorContains(t, run(io.Discard, dir, nil), "record 2 is damaged or missing")
}

func FuzzDecode(f *testing.F) {
	f.Add(append(encode([]byte("one")), 0, 0, 0, 0, 255, 255, 255, 255))
	f.Fuzz(func(t *testing.T, segment []byte) {
		records, end := decode(segment)
		var again []byte
		for _, record := range records {
			again = append(again, encode(record)...)
		}
		assert.Equal(t, string(segment[:end]), string(again))
	})
}
