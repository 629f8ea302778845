package main

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readLines(r *lineReader) (lines []string, err error) {
	for {
		line, err := r.next()
		if err != nil {
			return lines, err
		}
		lines = append(lines, string(line))
	}
}

func TestLinesDoNotDependOnHowInputArrives(t *testing.T) {
	want := []string{"", "one\r", "", "two", "last"}
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"a byte at a time":  iotest.OneByteReader,
		"data with the EOF": iotest.DataErrReader,
	} {
		got, err := readLines(newLineReader(wrap(strings.NewReader(strings.Join(want, "\n"))), 4))
		require.ErrorIs(t, err, io.EOF, name)
		assert.Equal(t, want, got, name)
	}
}

func TestLineLimitIsExact(t *testing.T) {
	for _, limit := range []int{1, readSize - 1, readSize, readSize + 1, 3 * readSize} {
		for _, ending := range []string{"", "\n"} {
			input := "a\n" + strings.Repeat("x", limit)
			got, err := readLines(newLineReader(strings.NewReader(input+ending), limit))
			require.ErrorIs(t, err, io.EOF)
			require.Len(t, got, 2)
			assert.Equal(t, limit, strings.Count(got[1], "x"))

			got, err = readLines(newLineReader(strings.NewReader(input+"x"+ending), limit))
			require.ErrorContains(t, err, "longer than")
			assert.Equal(t, []string{"a"}, got)
		}
	}
}
