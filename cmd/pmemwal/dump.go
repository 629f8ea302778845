package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"os/signal"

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
	options := movedBufferFlag(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		return withReadOnly(args[0], options(), func(log *wal.Log) error {
			first, _ := log.Bounds()
			first, last := cmp.Or(uint64(from), first), cmp.Or(uint64(to), math.MaxUint64)
			if first > last {
				return nil
			}
			records := log.Records(first)
			if *follow {
				ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
				defer stop()
				context.AfterFunc(ctx, stop) // a second Ctrl-C ends a write that is stuck
				records = log.Follow(ctx, first)
			}
			return dump(cmd.OutOrStdout(), log, records, last, *asJSON)
		})
	})
	return cmd
}

// dump prints records through the one numbered last. If one cannot be read, those
// before it are still printed.
func dump(output io.Writer, log *wal.Log, records iter.Seq2[wal.Record, error], last uint64, asJSON bool) error {
	escape := isTerminal(output)
	w := bufio.NewWriterSize(output, 64<<10)
	var line []byte
	var next uint64
	for record, err := range records {
		if errors.Is(err, context.Canceled) {
			break
		}
		if err != nil {
			return errors.Join(err, w.Flush())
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
	return w.Flush()
}
