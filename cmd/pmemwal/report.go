package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// A report is a command's result. It marshals to the JSON of --json.
type report interface {
	lines() []string
}

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print the result as JSON")
}

// show prints r to standard output. A reader that has left changes no exit status.
func show(cmd *cobra.Command, r report, asJSON bool) error {
	output := cmd.OutOrStdout()
	if asJSON {
		return showJSON(cmd, r)
	}
	w, escape := bufio.NewWriter(output), isTerminal(output)
	for _, line := range r.lines() {
		if escape {
			line = withoutControls(line)
		}
		_, _ = w.WriteString(line + "\n") // Flush reports it
	}
	return unlessClosedPipe(w.Flush())
}

func showJSON[T any](cmd *cobra.Command, result T) error {
	return unlessClosedPipe(writeJSON(cmd.OutOrStdout(), result))
}

// writeJSON writes a line that a terminal obeys none of. Package json alone lets DEL, C1 controls and overrides by.
func writeJSON[T any](w io.Writer, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var line []byte
	for _, char := range string(text) {
		if strconv.IsGraphic(char) {
			line = utf8.AppendRune(line, char)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, char) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(line, '\n'))
	return err
}

// warn prints a line to standard error, and the command goes on.
func warn(cmd *cobra.Command, message string) {
	if isTerminal(cmd.ErrOrStderr()) {
		message = withoutControls(message)
	}
	cmd.PrintErrln("pmemwal: " + message)
}
