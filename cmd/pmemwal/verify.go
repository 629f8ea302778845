package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newVerifyCommand, newRepairCommand) }

var errDamaged = errors.New("the log is damaged")

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every record of a log",
		Long: `Checksum every record of the log in DIR, and list any damage. This changes
nothing, and the log may have a live writer. The exit status is 1 for damage.

It also says if the log has an owner, is a backup or is rolled back. For a set of
streams it checks that the set opens, and names the records and values that each
stream lacks. Of an encrypted set, that needs --key-file.`,
		Example: "  pmemwal verify data\n  pmemwal verify data --json",
		Args:    operands("DIR"),
	}
	asJSON, opts := jsonFlag(cmd), scanFlags(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		return verify(cmd, args[0], opts(), *asJSON, salvageAdvice(args[0]))
	})
	return cmd
}

func newRepairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair DIR",
		Short: "Cut a damaged log at its first damaged record",
		Long: `Say what it would take to make the log in DIR readable again: dropping its
first damaged record and all that follow. With --apply, do it; the files are
kept as they were in a directory inside DIR. If a repair is interrupted, run it
again. The exit status is 1 if damage remains.

The indexes that are dropped are given out again, and the log is marked as
rolled back. 'pmemwal salvage' loses less.`,
		Example: "  pmemwal repair data\n  pmemwal repair data --apply",
		Args:    operands("DIR"),
	}
	asJSON, opts := jsonFlag(cmd), ownerFlag(cmd, ownerNeeded, scanFlags(cmd))
	apply := cmd.Flags().Bool("apply", false, "make the cut")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		if found, _ := peek(args[0], opts()); found.Owner == streams.Owner {
			return fmt.Errorf("%s is a set of streams, and a cut could take any of them whole; %s", args[0], salvageAdvice(args[0]))
		}
		if !*apply {
			return verify(cmd, args[0], opts(), *asJSON, "nothing was changed; --apply makes the cut, but "+salvageAdvice(args[0]))
		}
		report, err := inspect(cmd, "repairing", wal.Repair, args[0], opts())
		if err != nil {
			return withOwnerHint(err, args[0], opts())
		}
		found, err := newFindings(cmd.Context(), report, args[0], opts())
		if err != nil {
			return err
		}
		return cmp.Or(show(cmd, found, *asJSON), found.Set.check(args[0]))
	})
	return cmd
}

func salvageAdvice(dir string) string {
	return fmt.Sprintf("`pmemwal salvage %s` keeps every intact record, and with --from BACKUP heals others", dir)
}

// An inspection is wal.Verify, wal.Repair or wal.Salvage.
type inspection func(context.Context, string, *wal.Options) (wal.Report, error)

// inspect runs an inspection behind a bar.
func inspect(cmd *cobra.Command, label string, do inspection, dir string, opts *wal.Options) (wal.Report, error) {
	bar := newProgress(cmd, label)
	defer bar.finish()
	opts.Progress = bar.set
	return do(cmd.Context(), dir, opts)
}

func verify(cmd *cobra.Command, dir string, opts *wal.Options, asJSON bool, advice string) error {
	report, err := inspect(cmd, "verifying", wal.Verify, dir, opts)
	if err != nil {
		return err
	}
	found, err := newFindings(cmd.Context(), report, dir, opts)
	if err != nil {
		return err
	}
	if err := show(cmd, found, asJSON); err != nil {
		return err
	}
	if len(report.Damage) == 0 {
		return found.Set.check(dir)
	}
	if report.First == 0 {
		advice = fmt.Sprintf("put its current control file back, or `pmemwal salvage %s` rebuilds one without the meta", dir)
	}
	return fmt.Errorf("%s: %w; %s", dir, errDamaged, advice)
}
