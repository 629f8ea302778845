package main

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/cmd/pmemwal/internal/storage"
	"github.com/pmemkit/pmem/walfile"
)

func init() { subcommands = append(subcommands, newProbeCommand) }

func newProbeCommand() *cobra.Command {
	duration := runTimeFlag(10 * time.Second)
	cmd := &cobra.Command{
		Use:   "probe DIR",
		Short: "Describe the storage under a directory, and time each sync method",
		Long: `Describe the storage under DIR, time each sync method on it, and say which one
auto picks. A fact that the system does not tell is "unknown", or null in JSON.
On persistent memory it also prints the DIMMs, and the bad blocks of the device.

One writer writes and syncs its way through a zeroed file, 256 bytes and 8 KiB at
a time. The methods take short turns, so that they share any drift. "unsynced" is
the same write to the page cache, with no sync. It all needs 36 MiB of disk.

Warnings, such as of syncs too fast to be true, leave the exit status at 0.
` + probeCaveat + "\n\n" + scratchHelp,
		Example: "  pmemwal probe /mnt/pmem\n  pmemwal probe . --duration 30s --json",
		Args:    operands("DIR"),
	}
	asJSON := jsonFlag(cmd)
	cmd.Flags().Var(&duration, "duration", "how long to measure in all, "+runTimeRange)
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		r := probeReport{Dir: args[0], Caveat: probeCaveat}
		bar := newProgress(cmd, "probing")
		err := withScratch(args[0], func(scratch string) error {
			return r.probe(cmd.Context(), scratch, time.Duration(duration), bar)
		})
		bar.finish()
		if err != nil {
			return err
		}
		return show(cmd, r, *asJSON)
	})
	return cmd
}

// probe fills r in.
func (r *probeReport) probe(ctx context.Context, scratch string, duration time.Duration, bar *progress) error {
	if err := r.inspect(filepath.Join(scratch, "auto")); err != nil {
		return err
	}
	var err error
	if r.Timings, err = timeMethods(ctx, scratch, duration, bar); err != nil {
		return err
	}
	r.Warnings = probeWarnings(r.Facts, r.Medium, r.Timings)
	return nil
}

// inspect asks about a file, not DIR: DAX and alignment can differ from file to file.
func (r *probeReport) inspect(path string) error {
	file, err := walfile.Create(path, 4096, nil)
	if err != nil {
		return err
	}
	r.AutoMethod, r.Medium = file.Method(), file.Medium()
	device, deviceErr := pmem.Inspect(filepath.Dir(path))
	r.DIMMs = describeDIMMs(device)
	bad, badErr := badBlocksOfDisks(path)
	r.BadBlocks = bad
	r.Facts, err = storage.Inspect(path)
	return errors.Join(deviceErr, badErr, err, file.Close())
}
