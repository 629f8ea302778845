package main

import (
	"bufio"
	"encoding/json"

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
	return unlessClosedPipe(json.NewEncoder(cmd.OutOrStdout()).Encode(result))
}

// warn prints a line to standard error, and the command goes on.
func warn(cmd *cobra.Command, message string) {
	if isTerminal(cmd.ErrOrStderr()) {
		message = withoutControls(message)
	}
	cmd.PrintErrln("pmemwal: " + message)
}
