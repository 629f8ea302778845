// Pmemwal writes, reads and mends pmemkit's write-ahead logs. Run "pmemwal help" for
// its commands.
//
// The exit status is 0 when the command is done, 1 when it failed or found
// damage, and 2 for wrong usage.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
)

const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

const replacedAdvice = `Something else changed the log's directory while this command ran, as a restore or a clean-up does.
Records appended meanwhile went to the old files. See what is there now with 'pmemwal info', and run the command again.`

// subcommands is filled by the init function in each subcommand's file.
var subcommands []func() *cobra.Command

// release is stamped by ci/release. Other builds take the module's version.
var release string

func main() {
	os.Exit(run(watchSignals(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes one command line and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	failed := errors.As(err, new(failure))
	if err == nil || !failed && isClosedPipe(err) { // cobra's own output, such as the version
		return exitDone
	}
	message, status := "pmemwal: "+err.Error(), exitFailed
	if errors.Is(err, context.Canceled) {
		message = strings.ReplaceAll(message, context.Canceled.Error(), errInterrupted.Error())
	}
	if errors.Is(err, wal.ErrReplaced) {
		message += "\n" + replacedAdvice
	}
	if errors.Is(err, wal.ErrKey) {
		message += "\n" + keyAdvice
	}
	if !failed {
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

Ctrl-C stops a command cleanly, and a second one kills it.
Exit status: 0 done, 1 failed or damage found, 2 wrong usage.`,
		Example: `  printf 'one\ntwo\n' | pmemwal append data
  pmemwal dump data
  pmemwal help dump`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("a command is missing")
		},
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	for _, newCommand := range subcommands {
		cmd := newCommand()
		addCompletions(cmd)
		root.AddCommand(cmd)
	}
	// Left alone, cobra's help command succeeds for a command that does not exist.
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}
	return root
}

func version() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s, back end %s, log format %d", cmp.Or(release, module, "(devel)"), pmem.Backend, wal.FormatVersion)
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

// movedBufferFlag adds --buffer and the key flags to a command that works on an existing log, and returns what
// makes its options.
func movedBufferFlag(cmd *cobra.Command) func() *wal.Options {
	path := cmd.Flags().String("buffer", "", "`path` of the log's buffer, if the log or the buffer has moved since a crash")
	return keyFlags(cmd, func() *wal.Options { return &wal.Options{BufferPath: *path, Logger: newLogger(cmd)} })
}

// scanFlags is movedBufferFlag for a command that reads many records, and adds --keep-cache.
func scanFlags(cmd *cobra.Command) func() *wal.Options {
	options := movedBufferFlag(cmd)
	keepCache := cmd.Flags().Bool("keep-cache", false, "leave what is read in the page cache")
	return func() *wal.Options {
		opts := options()
		opts.KeepCache = *keepCache
		return opts
	}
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
