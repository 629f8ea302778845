package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newDumpCommand) }

func newDumpCommand() *cobra.Command {
	var from, to indexFlag
	cmd := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print a log's records, a line each",
		Long: `Print the records of the log in DIR, each followed by a newline. The log is
opened read-only, and may have a live writer.

A file or a pipe gets the exact bytes. On a terminal, a backslash, a character
that does not print and a byte that is not UTF-8 are escaped as in a Go string:
\\, \n, \x1b, \u009b, \xff.`,
		Example: "  pmemwal dump data --from 100 --to 199\n  pmemwal dump data --follow --json",
		Args:    operands("DIR"),
		PreRunE: func(*cobra.Command, []string) error {
			if to != 0 && from > to {
				return fmt.Errorf("--from %d is after --to %d", from, to)
			}
			return nil
		},
	}
	asJSON := cmd.Flags().Bool("json", false, `print {"index":N,"data":"BASE64"} for each record`)
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more records, until --to or Ctrl-C")
	cmd.Flags().Var(&from, "from", "first record to print (default: the log's first)")
	cmd.Flags().Var(&to, "to", "last record to print (default: the log's last)")
	options := scanFlags(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		return withReadOnly(args[0], options(), func(log *wal.Log) error {
			first, next := log.Bounds()
			first, last := cmp.Or(uint64(from), first), cmp.Or(uint64(to), math.MaxUint64)
			if first > last {
				return nil
			}
			if *follow {
				return followLog(cmd, log, first, last, *asJSON)
			}
			records := log.Records(first)
			// Only a file keeps the records off the terminal, where a pipe may lead back to it.
			if file, ok := cmd.OutOrStdout().(*os.File); ok && hasType(file, regularFile) {
				bar := newProgress(cmd, "dumping")
				defer bar.finish()
				records = metered(records, bar, first, min(last, next-1))
			}
			return dump(cmd, log, records, last, *asJSON)
		})
	})
	return cmd
}

// followLog is done, not failed, when Ctrl-C ends it.
func followLog(cmd *cobra.Command, log *wal.Log, first, last uint64, asJSON bool) error {
	ctx, cancel := whileRead(cmd.Context(), cmd.OutOrStdout())
	defer cancel()
	err := dump(cmd, log, log.Follow(ctx, first), last, asJSON)
	if errors.Is(err, context.Canceled) || errors.Is(err, errInterrupted) {
		return nil
	}
	return err
}

// metered moves a bar as the records from first to last go by.
func metered(records iter.Seq2[wal.Record, error], bar *progress, first, last uint64) iter.Seq2[wal.Record, error] {
	return func(yield func(wal.Record, error) bool) {
		for record, err := range records {
			if err == nil {
				bar.set(int64(record.Index-first), int64(last-first+1))
			}
			if !yield(record, err) {
				return
			}
		}
	}
}

// dump prints records through the one numbered last. If one cannot be read, or Ctrl-C comes,
// those before it are still printed whole.
func dump(cmd *cobra.Command, log *wal.Log, records iter.Seq2[wal.Record, error], last uint64, asJSON bool) error {
	ctx, escape := cmd.Context(), isTerminal(cmd.OutOrStdout())
	w := bufio.NewWriterSize(interruptibleWriter{ctx, cmd.OutOrStdout()}, 64<<10)
	var line []byte
	var next uint64
	for record, err := range records {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			_ = w.Flush() // err says more, and must set the exit status
			return err
		}
		// A bufio.Writer keeps its first error, for WriteByte and Flush to return.
		switch {
		case asJSON:
			line = fmt.Appendf(line[:0], `{"index":%d,"data":"`, record.Index)
			line = append(base64.StdEncoding.AppendEncode(line, record.Data), `"}`...)
			_, _ = w.Write(line)
		case escape:
			writeEscaped(w, record.Data)
		default:
			_, _ = w.Write(record.Data)
		}
		if w.WriteByte('\n') != nil || record.Index == last {
			break
		}
		// Nothing stays buffered once the log's end is reached, as a follower may then wait.
		if record.Index+1 >= next {
			if _, next = log.Bounds(); w.Flush() != nil {
				break
			}
		}
	}
	return unlessClosedPipe(w.Flush())
}
