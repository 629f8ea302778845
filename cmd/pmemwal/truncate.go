package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newTruncateCommand) }

func newTruncateCommand() *cobra.Command {
	var front, back indexFlag
	cmd := &cobra.Command{
		Use:   "truncate DIR",
		Short: "Drop records from the front or the back of a log",
		Long: `Say which records of the log in DIR would be dropped: with --front N those before
N, and with --back N those from N on, whose indexes are then given out again.

With --apply, drop them for good. --front does not pass a consumer, and --back
moves consumers back. A set of streams needs --stream.`,
		Example: `  pmemwal truncate data --front 1000
  pmemwal truncate data --back 5000 --apply
  pmemwal truncate set --stream tenant-7 --front 1000 --apply`,
		Args: operands("DIR"),
	}
	asJSON := jsonFlag(cmd)
	selected := streamFlag(cmd, ownerFlag(cmd, ownerNeeded, movedBufferFlag(cmd)))
	apply := cmd.Flags().Bool("apply", false, "drop the records")
	cmd.Flags().Var(&front, "front", "first record to keep")
	cmd.Flags().Var(&back, "back", "first record to drop, with all that follow")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case front == 0 && back == 0:
			return errors.New("give --front or --back")
		case back != 0 && front > back:
			return fmt.Errorf("--front %d is after --back %d", front, back)
		}
		return selected.checkFlags()
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		open := selected.read
		if *apply {
			open = selected.edit
		}
		var t truncation
		err := open(args[0], func(log target) (err error) {
			if log.damaged {
				return damaged(args[0])
			}
			if t, err = planTruncation(log, uint64(front), uint64(back)); err != nil || !*apply {
				return err
			}
			// The back goes first, as damage can refuse it, and then nothing has changed.
			if err := log.TruncateBack(t.Next); err != nil {
				return err
			}
			t.Applied = true
			return log.TruncateFront(t.First)
		})
		if err != nil {
			return err
		}
		return show(cmd, t, *asJSON)
	})
	return cmd
}

// A truncation has a log's bounds after it.
type truncation struct {
	span
	Dropped []span `json:"dropped"`
	Applied bool   `json:"applied"`
	noun    string
}

// planTruncation takes 0 for an end that stays.
func planTruncation(log target, front, back uint64) (truncation, error) {
	first, next := log.Bounds()
	t := truncation{span: span{max(front, first), min(cmp.Or(back, next), next)}, Dropped: []span{}, noun: log.noun}
	holds := fmt.Sprintf("the %s holds %s, and its next index is %d", t.noun, describeRange(first, next), next)
	switch {
	case t.First > next:
		return t, fmt.Errorf("--front %d is past the end: %s", front, holds)
	case t.Next < first:
		return t, fmt.Errorf("--back %d is before the front: %s", back, holds)
	}
	if err := checkConsumed(log.consumers, span{first, t.First}); err != nil {
		return t, err
	}
	for _, dropped := range []span{{first, t.First}, {t.Next, next}} {
		if dropped.First < dropped.Next {
			t.Dropped = append(t.Dropped, dropped)
		}
	}
	return t, nil
}

// checkConsumed refuses what TruncateFront would, but also in a dry run, and before the back is cut.
func checkConsumed(consumers []wal.ConsumerStats, dropped span) error {
	var behind []string
	for _, c := range consumers {
		if max(c.Next, dropped.First) < dropped.Next {
			behind = append(behind, fmt.Sprintf("consumer %q is at %d", c.Name, c.Next))
		}
	}
	if len(behind) == 0 {
		return nil
	}
	return fmt.Errorf("--front %d: %w: %s; `pmemwal consumers` can move or remove a consumer",
		dropped.Next, wal.ErrUnconsumed, strings.Join(behind, ", "))
}

func (t truncation) lines() (lines []string) {
	drop, outcome := "would drop ", "would keep %s, and the next index would be %d; nothing was changed, and --apply does it"
	if t.Applied {
		drop, outcome = "dropped ", "kept %s; the next index is %d"
	}
	if len(t.Dropped) == 0 {
		outcome = "nothing to drop: the " + t.noun + " holds %s; the next index is %d"
	}
	for _, dropped := range t.Dropped {
		lines = append(lines, drop+dropped.records())
	}
	return append(lines, fmt.Sprintf(outcome, t.records(), t.Next))
}
