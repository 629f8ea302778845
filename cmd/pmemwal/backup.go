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
	var to indexFlag
	mode := modeFlag(0o600)
	cmd := &cobra.Command{
		Use:   "backup DIR DST",
		Short: "Copy a log, live or not",
		Long: `Copy the log in DIR to the new directory DST, checksumming every record. The log
is opened read-only, and may have a live writer. The copy has the meta and the
buffer's records, and opens without a buffer. DST appears whole or not at all.

With --update, DST may be an earlier backup of the log, and only what is new is
copied. It then drops what the log has dropped, unless --history is given too.
--history and --follow imply --update.

` + sizeHelp,
		Example: `  pmemwal backup data data.bak
  pmemwal backup data /mnt/safe/monday --rate 50MB/s --json
  pmemwal backup data /mnt/safe/all --update --history --follow
  pmemwal backup /mnt/safe/all data.then --to 5000`,
		Args: operands("DIR", "DST"),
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
	flags.Var(&mode, "mode", "permissions of the copy's files; an update keeps those that it finds")
	flags.BoolVar(&backup.Update, "update", false, "bring DST up to date, if it exists")
	flags.BoolVar(&backup.History, "history", false, "keep in DST what the log drops from its front")
	flags.Var(&to, "to", "last record to copy (default: the log's last)")
	follow := flags.BoolP("follow", "f", false, "keep DST current, until --to or Ctrl-C")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		dir, dst, opts := args[0], args[1], options()
		opts.Mode, opts.KeepCache = fs.FileMode(mode), backup.KeepCache
		backup.Update = backup.Update || backup.History || *follow
		if backup.Update && !flags.Changed("mode") {
			opts.Mode = modeOf(dst)
		}
		if to != 0 {
			backup.Next = uint64(to) + 1
		}
		c := copier{cmd: cmd, dir: dir, dst: dst, options: backup, asJSON: *asJSON}
		return withReadOnly(dir, opts, func(log *wal.Log) error {
			if to != 0 && isSet(log) {
				return fmt.Errorf("%s is a set of streams, and --to could cut one of its batches in two", dir)
			}
			if *follow {
				return c.follow(log)
			}
			result, err := c.copy(log)
			if err != nil {
				return err
			}
			return show(cmd, result, c.asJSON)
		})
	})
	return cmd
}

// A copier backs up the log in dir.
type copier struct {
	cmd      *cobra.Command
	dir, dst string
	options  wal.BackupOptions
	asJSON   bool
}

func (c *copier) copy(log *wal.Log) (result copied, err error) {
	bar := newProgress(c.cmd, "copying")
	c.options.Progress = bar.set
	err = log.Backup(c.cmd.Context(), c.dst, &c.options)
	if bar.finish(); err != nil {
		return result, err
	}
	// A live log has moved on, so only the copy knows what it holds.
	err = withReadOnly(c.dst, &wal.Options{KeepCache: c.options.KeepCache, Logger: newLogger(c.cmd)}, func(log *wal.Log) error {
		s := log.Stats()
		result = copied{c.dst, s.First, s.Next, s.LiveBytes, s.DiskBytes}
		return nil
	})
	return result, err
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
