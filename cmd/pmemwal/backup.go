package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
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
	var mode modeFlag
	cmd := &cobra.Command{
		Use:   "backup DIR DST",
		Short: "Copy a log, live or not",
		Long: `Copy the log in DIR to DST, checksumming every record. DST is a new or empty
directory, such as the root of a volume, and is no log until it is whole. The
log is opened read-only, and may have a live writer. The copy has the meta and
the buffer's records, opens without a buffer, and is marked as rolled back. To
restore a backup, back it up.

With --update, DST may be an earlier backup of the log, and only what is new is
copied. A mirror then drops what the log has dropped. --history makes DST a
history, which keeps those records in every later update too. --history,
--must-exist and --follow imply --update.

Told to stop, --follow makes a last update.

` + sizeHelp,
		Example: `  pmemwal backup data data.bak
  pmemwal backup data /mnt/safe/monday --rate 50MB/s --json
  pmemwal backup data /mnt/safe/all --history --follow
  pmemwal backup data /mnt/safe/all --must-exist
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
	flags.Var(&mode, "mode", "permissions of the copy's files (default: the log's, or those that an update finds)")
	flags.BoolVar(&backup.Update, "update", false, "bring DST up to date, if it exists")
	flags.BoolVar(&backup.MustExist, "must-exist", false, "update, and fail if there is no backup in DST")
	flags.BoolVar(&backup.History, "history", false, "keep in DST what the log drops from its front")
	flags.Var(&to, "to", "last record to copy, which must end a batch (default: the log's last)")
	follow := flags.BoolP("follow", "f", false, "keep DST current, until --to or Ctrl-C")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		dir, dst, opts := args[0], args[1], options()
		opts.Mode, opts.KeepCache = fs.FileMode(mode), backup.KeepCache
		backup.Update = backup.Update || backup.History || backup.MustExist || *follow
		if to != 0 {
			backup.Next = min(uint64(to), math.MaxUint64-1) + 1
		}
		c := copier{cmd: cmd, dir: dir, dst: dst, options: backup, asJSON: *asJSON}
		return withReadOnly(dir, opts, func(log *wal.Log) error {
			if to != 0 && isSet(log) {
				return fmt.Errorf("%s is a set of streams, whose meta fits only its end, so it takes no --to", dir)
			}
			if backup.History && isSet(log) {
				return fmt.Errorf("%s is a set of streams, whose reclaiming drops records before a backup sees them, "+
					"so it takes no --history", dir)
			}
			if *follow {
				return c.follow(log)
			}
			result, err := c.copy(cmd.Context(), log)
			if to != 0 && (errors.Is(err, wal.ErrNotFound) || errors.Is(err, fs.ErrInvalid)) {
				return fmt.Errorf("%w (--to %d asks for a copy that ends before %d)", err, to, backup.Next)
			}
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

func (c *copier) copy(ctx context.Context, log *wal.Log) (result copied, err error) {
	_, err = os.Stat(controlPath(c.dst))
	isNew, keptBefore := err != nil, keptDirectories(c.dst)
	bar := newProgress(c.cmd, "copying")
	c.options.Progress = bar.set
	err = log.Backup(ctx, c.dst, &c.options)
	if bar.finish(); err != nil {
		return result, err
	}
	// A live log has moved on, so only the copy knows what it holds.
	err = withReadOnly(c.dst, &wal.Options{KeepCache: c.options.KeepCache, Logger: newLogger(c.cmd)}, func(log *wal.Log) error {
		s := log.Stats()
		result = copied{c.dst, s.First, s.Next, s.LiveBytes, s.DiskBytes, isNew, s.Backup, ""}
		return nil
	})
	for _, name := range keptDirectories(c.dst) {
		if !slices.Contains(keptBefore, name) {
			result.Kept = c.dst + "/" + name
		}
	}
	return result, err
}

// keptDirectories returns the names of those in which updates have kept what they removed from a backup.
func keptDirectories(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), "cut-*") // it fails only for a bad pattern
	return names
}

type copied struct {
	Path      string         `json:"path"`
	First     uint64         `json:"first"`
	Next      uint64         `json:"next"`
	LiveBytes int64          `json:"live_bytes"`
	DiskBytes int64          `json:"disk_bytes"`
	New       bool           `json:"new"`
	Kind      wal.BackupKind `json:"backup"`
	Kept      string         `json:"kept,omitempty"`
}

func (c copied) lines() []string {
	outcome := "updated the backup"
	if c.New {
		outcome = "made a new backup"
	}
	records, sizes := describeRange(c.First, c.Next), describeSizes(c.LiveBytes, c.DiskBytes)
	lines := []string{fmt.Sprintf("copied %s to %s: %s; %s (%s)", records, c.Path, sizes, outcome, c.Kind)}
	if c.Kept != "" {
		lines = append(lines, "removed records that the log no longer has; their files are in "+c.Kept)
	}
	return lines
}

// controlPath is not cleaned, as ".." may follow a link.
func controlPath(dir string) string { return dir + "/" + wal.ControlFile }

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
