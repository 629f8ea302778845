// Pmemwal writes and reads pmemkit's write-ahead logs. Run "pmemwal help" for
// its commands.
//
// The exit status is 0 when the command is done, 1 when it failed or found
// damage, and 2 for wrong usage.
package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/format"
	"github.com/pmemkit/pmem/wal"
)

const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// subcommands is filled by the init function in each subcommand's file.
var subcommands []func() *cobra.Command

func main() {
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes one command line and returns its exit status.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteC()
	if err == nil {
		return exitDone
	}
	message, status := "pmemwal: "+err.Error(), exitFailed
	if !errors.As(err, new(failure)) {
		message += fmt.Sprintf("\nRun '%s --help' for usage.", cmd.CommandPath())
		status = exitUsage
	}
	if isTerminal(stderr) {
		message = withoutControls(message)
	}
	_, _ = fmt.Fprintln(stderr, message) // there is nowhere else to report to
	return status
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "pmemwal",
		Short: "Write and read write-ahead logs",
		Long: `Write and read write-ahead logs. A log is a directory.

Exit status: 0 done, 1 failed or damage found, 2 wrong usage.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("a command is missing")
		},
	}
	for _, newCommand := range subcommands {
		root.AddCommand(newCommand())
	}
	return root
}

func version() string {
	release := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		release = info.Main.Version
	}
	return fmt.Sprintf("%s, back end %s, log format %d", release, pmem.Backend, format.Version)
}

// A failure is an error from a command's work. Any other error comes from
// parsing or checking the command line, and is wrong usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// work makes a subcommand's RunE. Checks of the command line belong before it,
// in Args or PreRunE.
func work(do func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := do(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// movedBufferFlag adds --buffer to a command that works on an existing log, and returns what
// makes its options.
func movedBufferFlag(cmd *cobra.Command) func() *wal.Options {
	path := cmd.Flags().String("buffer", "", "`path` of the log's buffer, if the log or the buffer has moved since a crash")
	return func() *wal.Options { return &wal.Options{BufferPath: *path, Logger: newLogger(cmd)} }
}

// newLogger sends a log's warnings to the command's standard error.
func newLogger(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	}))
}
