package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newVerifyCommand, newRepairCommand) }

var errDamaged = errors.New("the log is damaged")

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every record of a log",
		Long: `Checksum every record of the log in DIR, and list any damage. This changes
nothing, and the log may have a live writer. The exit status is 1 for damage.`,
		Example: "  pmemwal verify data\n  pmemwal verify data --json",
		Args:    operands("DIR"),
	}
	asJSON, opts := jsonFlag(cmd), scanFlags(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		return verify(cmd, args[0], opts(), *asJSON, "`pmemwal repair` says what a repair would cut")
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
again. The exit status is 1 if damage remains.`,
		Example: "  pmemwal repair data\n  pmemwal repair data --apply",
		Args:    operands("DIR"),
	}
	asJSON, opts := jsonFlag(cmd), scanFlags(cmd)
	apply := cmd.Flags().Bool("apply", false, "make the cut")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		if !*apply {
			return verify(cmd, args[0], opts(), *asJSON, "nothing was changed; --apply makes the cut")
		}
		report, err := inspect(cmd, "repairing", wal.Repair, args[0], opts())
		if err != nil {
			return err
		}
		return show(cmd, newFindings(report), *asJSON)
	})
	return cmd
}

// An inspection is wal.Verify or wal.Repair.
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
	if err := show(cmd, newFindings(report), asJSON); err != nil || len(report.Damage) == 0 {
		return err
	}
	if report.First == 0 {
		advice = "without its control file it cannot be repaired, so restore a copy"
	}
	return fmt.Errorf("%s: %w; %s", dir, errDamaged, advice)
}

// findings is a wal.Report as the command line gives it.
type findings struct {
	First    uint64   `json:"first"`
	Next     uint64   `json:"next"`
	Damage   []place  `json:"damage"`
	LostFrom uint64   `json:"lost_from"`
	LostTo   uint64   `json:"lost_to"`
	Warnings []string `json:"warnings"`
	Kept     string   `json:"kept,omitempty"`
}

type place struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset"`
	Index  uint64 `json:"index"`
	Reason string `json:"reason"`
}

func newFindings(r wal.Report) findings {
	f := findings{r.First, r.Next, []place{}, r.LostFrom, r.LostTo, append([]string{}, r.Warnings...), r.Kept}
	for _, damage := range r.Damage {
		f.Damage = append(f.Damage, place{damage.Path, damage.Offset, damage.Index, damage.Reason})
	}
	return f
}

func (f findings) lines() (lines []string) {
	for _, warning := range f.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	for _, p := range f.Damage {
		line := fmt.Sprintf("damage: %s in %s at offset %d", p.Reason, p.Path, p.Offset)
		if p.Index != 0 {
			line += fmt.Sprintf(" (record %d)", p.Index)
		}
		lines = append(lines, line)
	}
	kept, lost := describeRange(f.First, f.LostFrom), describeRange(f.LostFrom, f.LostTo)
	switch {
	case len(f.Damage) == 0:
		return append(lines, "no damage: "+kept)
	case f.Kept != "":
		return append(lines, fmt.Sprintf("repaired: kept %s and dropped %s; the next index is %d", kept, lost, f.Next),
			"the files as they were are in "+f.Kept)
	case f.First != 0:
		return append(lines, fmt.Sprintf("a repair would keep %s and drop %s", kept, lost))
	}
	return lines
}

func describeRange(first, next uint64) string {
	switch next - first {
	case 0:
		return "no records"
	case 1:
		return fmt.Sprintf("record %d", first)
	}
	return fmt.Sprintf("records %d to %d", first, next-1)
}
