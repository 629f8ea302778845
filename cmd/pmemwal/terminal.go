package main

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// writerFor returns how to write a user's bytes on their way to output: escaped for a terminal, and otherwise exactly.
func writerFor(output io.Writer) func(*bufio.Writer, []byte) {
	if isTerminal(output) {
		return writeEscaped
	}
	return func(w *bufio.Writer, data []byte) { _, _ = w.Write(data) } // any error is left in w
}

// writeEscaped writes data so that a terminal shows it and obeys none of it.
// Backslashes are escaped too, so different data is never written alike. Any
// error is left in w.
func writeEscaped(w *bufio.Writer, data []byte) {
	var quoted []byte
	for len(data) > 0 {
		char, size := utf8.DecodeRune(data)
		text := data[:size]
		invalid := char == utf8.RuneError && size == 1
		if invalid || char == '\\' || !strconv.IsGraphic(char) {
			quoted = strconv.AppendQuote(quoted[:0], string(text))
			text = quoted[1 : len(quoted)-1]
		}
		_, _ = w.Write(text)
		data = data[size:]
	}
}

// withoutControls makes a message safe for a terminal, whatever paths it names.
func withoutControls(message string) string {
	return strings.Map(func(char rune) rune {
		if char == '\n' || char == '\t' || strconv.IsGraphic(char) {
			return char
		}
		return utf8.RuneError
	}, message)
}
