package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newBackupCommand) }

const maxBackupWorkers = 64

func newBackupCommand() *cobra.Command {
	var backup wal.BackupOptions
	mode := modeFlag(0o600)
	cmd := &cobra.Command{
		Use:   "backup DIR DST",
		Short: "Copy a log, live or not",
		Long: `Copy the log in DIR to the new directory DST, checksumming every record. The log
is opened read-only, and may have a live writer. The copy has the meta and the
buffer's records, and opens without a buffer. DST appears whole or not at all.

` + sizeHelp,
		Example: "  pmemwal backup data data.bak\n  pmemwal backup data /mnt/safe/monday --rate 50MB/s --json",
		Args:    operands("DIR", "DST"),
		PreRunE: func(*cobra.Command, []string) error {
			if backup.Direct && backup.KeepCache {
				return errors.New("--direct and --keep-cache exclude each other")
			}
			return nil
		},
	}
	asJSON, options, flags := jsonFlag(cmd), movedBufferFlag(cmd), cmd.Flags()
	flags.Var((*workersFlag)(&backup.Workers), "workers", fmt.Sprintf("how many segments to copy at once, up to %d (default 4)", maxBackupWorkers))
	flags.Var((*rateFlag)(&backup.BytesPerSecond), "rate", "most bytes to copy a second, as in 50MB/s; 0 is no limit")
	flags.BoolVar(&backup.Direct, "direct", false, "write the copy with direct I/O")
	flags.BoolVar(&backup.KeepCache, "keep-cache", false, "leave what is read and written in the page cache")
	flags.Var(&mode, "mode", "permissions of the copy's files")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		dir, dst, opts := args[0], args[1], options()
		opts.Mode, opts.KeepCache = fs.FileMode(mode), backup.KeepCache
		err := withReadOnly(dir, opts, func(log *wal.Log) error {
			bar := newProgress(cmd, "copying")
			defer bar.finish()
			backup.Progress = bar.set
			return log.Backup(cmd.Context(), dst, &backup)
		})
		if err != nil {
			return err
		}
		// A live log has moved on, so only the copy knows what it holds.
		return withReadOnly(dst, &wal.Options{KeepCache: opts.KeepCache, Logger: opts.Logger}, func(log *wal.Log) error {
			s := log.Stats()
			return show(cmd, copied{dst, s.First, s.Next, s.LiveBytes, s.DiskBytes}, *asJSON)
		})
	})
	return cmd
}

type copied struct {
	Path      string `json:"path"`
	First     uint64 `json:"first"`
	Next      uint64 `json:"next"`
	LiveBytes int64  `json:"live_bytes"`
	DiskBytes int64  `json:"disk_bytes"`
}

func (c copied) lines() []string {
	return []string{fmt.Sprintf("copied %s to %s: %s", describeRange(c.First, c.Next), c.Path, describeSizes(c.LiveBytes, c.DiskBytes))}
}

// workersFlag is 0 for wal's default.
type workersFlag int

func (f *workersFlag) Type() string   { return "number" }
func (f *workersFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *workersFlag) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > maxBackupWorkers {
		return fmt.Errorf("want a number from 1 to %d, or 0 for the default", maxBackupWorkers)
	}
	*f = workersFlag(n)
	return nil
}

// rateFlag is bytes a second: a size, with or without "/s".
type rateFlag int64

func (f *rateFlag) Type() string   { return "size" }
func (f *rateFlag) String() string { return strconv.FormatInt(int64(*f), 10) }

func (f *rateFlag) Set(text string) error {
	rate, err := parseSize(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/s"))
	*f = rateFlag(rate)
	return err
}
