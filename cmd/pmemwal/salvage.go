package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newSalvageCommand) }

func newSalvageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "salvage DIR",
		Short: "Make a damaged log whole, and keep every intact record",
		Long: `Say what it would take to make the log in DIR whole again. Every intact record
keeps its index. A damaged one is healed if a backup provably has it, and is
otherwise lost, which leaves a gap. A lost control file is rebuilt.

With --apply, do it; the files that change are kept as they were in a directory
inside DIR. A log that loses anything, or may have, is marked as rolled back. If
a salvage is interrupted, run it again. The exit status is 1 if damage remains.

For a set of streams it ends by naming what each stream then lacks.`,
		Example: "  pmemwal salvage data\n  pmemwal salvage data --from backups/monday --apply",
		Args:    operands("DIR"),
	}
	var how wal.SalvageOptions
	asJSON, options := jsonFlag(cmd), ownerFlag(cmd, ownerOptional, scanFlags(cmd))
	apply := cmd.Flags().Bool("apply", false, "make the changes")
	cmd.Flags().StringArrayVar(&how.From, "from", nil, "a `backup` to heal from; may be repeated")
	cmd.Flags().BoolVar(&how.NoCopy, "no-copy", false, "keep no copy of the files that change, as on a full disk")
	_ = cmd.MarkFlagDirname("from") // fails only for a flag that does not exist
	salvage := func(ctx context.Context, dir string, opts *wal.Options) (wal.Report, error) {
		how.DryRun = !*apply
		return wal.Salvage(ctx, dir, opts, &how)
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		if err := checkOptionalOwner(args[0], options()); err != nil {
			return err
		}
		report, err := inspect(cmd, "salvaging", salvage, args[0], options())
		if errors.Is(err, syscall.ENOSPC) && !how.NoCopy {
			return fmt.Errorf("%w; free some space, or give --no-copy", err)
		}
		if err != nil {
			return err
		}
		found, err := newFindings(cmd.Context(), report, args[0], options())
		if err != nil {
			return err
		}
		if err := show(cmd, salvaged{found, *apply}, *asJSON); err != nil {
			return err
		}
		if *apply || len(report.Damage) == 0 {
			return found.Set.check(args[0])
		}
		advice := "nothing was changed; --apply salvages it"
		if len(report.Lost) > 0 {
			advice += ", and --from BACKUP may heal what would be lost"
		}
		return fmt.Errorf("%s: %w; %s", args[0], errDamaged, advice)
	})
	return cmd
}

// salvaged is what a salvage did, or would do.
type salvaged struct {
	findings
	Applied bool `json:"applied"`
}

func (s salvaged) lines() []string { return slices.Concat(s.outcome(), s.facts(), s.Set.lines()) }

func (s salvaged) outcome() []string {
	lines := s.found()
	if len(s.Damage) == 0 && len(s.Healed) == 0 {
		return lines
	}
	heal, lose, outcome := "would heal: ", "would lose: ", "a salvage would heal %s and lose %s; the first index would be %d and the next %d"
	if s.Applied {
		heal, lose, outcome = "healed: ", "lost: ", "salvaged: healed %s and lost %s; the first index is %d and the next %d"
	}
	for _, healed := range s.Healed {
		lines = append(lines, heal+healed.records())
	}
	for _, lost := range s.Lost {
		lines = append(lines, lose+lost.records())
	}
	lines = append(lines, fmt.Sprintf(outcome, describeCount(s.Healed), describeCount(s.Lost), s.First, s.Next))
	if s.Kept != "" {
		lines = append(lines, keptLine(s.Kept))
	}
	return lines
}
