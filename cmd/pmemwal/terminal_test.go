package main

import (
	"bufio"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func escaped(t *testing.T, data string) string {
	var text strings.Builder
	w := bufio.NewWriter(&text)
	writeEscaped(w, []byte(data))
	require.NoError(t, w.Flush())
	return text.String()
}

func TestEscapes(t *testing.T) {
	for data, want := range map[string]string{
		`"café" 日本 🙂`:     `"café" 日本 🙂`,
		"\x00\t\r\n\x7f":  `\x00\t\r\n\x7f`,
		"\x1b[2J":         `\x1b[2J`,
		`\x1b[2J`:         `\\x1b[2J`,
		"\u009b \x9b":     `\u009b \x9b`,
		"\ufffd \xe2\x82": "\ufffd" + ` \xe2\x82`,
		"\ufeff\u202e":    `\ufeff\u202e`,
	} {
		assert.Equal(t, want, escaped(t, data))
	}
}

func TestEscapesCanBeUndone(t *testing.T) {
	var pairs []byte
	for pair := range 1 << 16 {
		pairs = append(pairs, byte(pair>>8), byte(pair))
	}
	text := escaped(t, string(pairs))
	assert.Equal(t, -1, strings.IndexFunc(text, func(char rune) bool { return !strconv.IsGraphic(char) }))
	undone, err := strconv.Unquote(`"` + strings.ReplaceAll(text, `"`, `\"`) + `"`)
	require.NoError(t, err)
	requireSame(t, string(pairs), undone)
}
