package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newPurgeCommand) }

func newPurgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge DIR",
		Short: "Erase what a log or a set has dropped",
		Long: `Erase from the files in DIR every record, key, value and stream name that has been
dropped, and remove the copies that salvage, repair and backup have kept there.
What the log or the set holds stays as it is. This acts at once. If it is
interrupted, run it again.

Backups keep what they have. Of those, only a history can be purged.`,
		Example: "  pmemwal purge data",
		Args:    operands("DIR"),
	}
	asJSON := jsonFlag(cmd)
	options := ownerFlag(cmd, ownerNeeded, scanFlags(cmd))
	cmd.Flags().Lookup("buffer").Usage = "`path` of the log's buffer, to erase that too"
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		opts := options()
		if err := purge(cmd.Context(), args[0], opts); err != nil {
			return err
		}
		return show(cmd, purged{args[0], opts.BufferPath}, *asJSON)
	})
	return cmd
}

// purge sets opts.BufferPath to the buffer that it erases, if any.
func purge(ctx context.Context, dir string, opts *wal.Options) error {
	if opts.BufferPath != "" {
		// Open would make a new one, and the real one would keep its bytes.
		if _, err := os.Stat(opts.BufferPath); err != nil {
			return fmt.Errorf("--buffer: %w", err)
		}
	}
	var found wal.Stats
	looking := *opts
	err := withReadOnly(dir, &looking, func(log *wal.Log) error {
		found = log.Stats()
		return nil
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(checkOptionalOwner(dir, opts), checkBackupSurvives(dir, found)); err != nil {
		return err
	}
	prepareEdit(dir, opts)
	opts.BufferPath = cmp.Or(opts.BufferPath, found.Buffer.Path)
	if found.Owner == streams.Owner {
		return withSet(dir, opts, func(set *streams.Set) error { return set.Purge(ctx) })
	}
	if strings.HasPrefix(found.Owner, packageOwners) {
		opts.Owner = found.Owner // a purge breaks none of a package's rules
	}
	return withOwnerHint(withLog(dir, opts, func(log *wal.Log) error { return log.Purge(ctx) }), dir, opts)
}

// checkBackupSurvives fails for a backup that a writer would turn into a log that takes no updates.
func checkBackupSurvives(dir string, found wal.Stats) error {
	if found.Backup == "" || found.Backup == wal.BackupHistory && found.Owner != streams.Owner {
		return nil
	}
	return fmt.Errorf("%s is a backup, and a purge would end that; back up the purged log anew, and delete this one", dir)
}

type purged struct {
	Path   string `json:"path"`
	Buffer string `json:"buffer,omitempty"`
}

func (p purged) lines() []string {
	if p.Buffer == "" {
		return []string{"purged " + p.Path}
	}
	return []string{"purged " + p.Path + ", and its buffer " + p.Buffer}
}
