package main

import (
	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newAcceptRollbackCommand) }

func newAcceptRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "accept-rollback DIR",
		Short: "Let a log that has gone back in time be used as it is",
		Long: `Clear the mark that says that the log in DIR may lack records or meta that it
once acknowledged. A backup has that mark, as has a log that a repair has cut or
in which a salvage has lost something. Nothing else changes.

The raft stores refuse a marked log, because a node that has forgotten a vote or
an entry can cost its cluster committed data. Accepting is right when no other
node relies on what was lost, as when a whole cluster restarts from one backup.`,
		Example: "  pmemwal accept-rollback restored",
		Args:    operands("DIR"),
	}
	asJSON := jsonFlag(cmd)
	options := ownerFlag(cmd, ownerOptional, movedBufferFlag(cmd))
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		dir, opts := args[0], options()
		if err := checkOptionalOwner(dir, opts); err != nil {
			return err
		}
		before, known := peek(dir, opts)
		if err := wal.AcceptRollback(dir, opts); err != nil {
			return err
		}
		return show(cmd, acceptance{Accepted: before.RolledBack || !known}, *asJSON)
	})
	return cmd
}

// An acceptance is false for a log that was not rolled back.
type acceptance struct {
	Accepted bool `json:"accepted"`
}

func (a acceptance) lines() []string {
	if a.Accepted {
		return []string{"accepted: the log no longer counts as rolled back"}
	}
	return []string{"nothing to accept: the log is not rolled back"}
}
