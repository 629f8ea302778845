package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newDumpCommand) }

func newDumpCommand() *cobra.Command {
	var from, to indexFlag
	var options func() *wal.Options
	cmd := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print a log's records, a line each",
		Long: `Print the records of the log in DIR, each followed by a newline. The log is
opened read-only, and may have a live writer.

A file or a pipe gets the exact bytes. On a terminal, a backslash, a character
that does not print and a byte that is not UTF-8 are escaped as in a Go string:
\\, \n, \x1b, \u009b, \xff.`,
		Example: "  pmemwal dump data --from 100 --to 199",
		Args:    operands("DIR"),
		PreRunE: func(*cobra.Command, []string) error {
			if to != 0 && from > to {
				return fmt.Errorf("--from %d is after --to %d", from, to)
			}
			return nil
		},
		RunE: work(func(cmd *cobra.Command, args []string) error {
			opts := options()
			opts.ReadOnly = true
			log, err := wal.Open(args[0], opts)
			if err != nil {
				return err
			}
			first, _ := log.Bounds()
			err = dump(cmd.OutOrStdout(), log, cmp.Or(uint64(from), first), cmp.Or(uint64(to), math.MaxUint64))
			return errors.Join(err, log.Close())
		}),
	}
	options = movedBufferFlag(cmd)
	cmd.Flags().Var(&from, "from", "first record to print (default: the log's first)")
	cmd.Flags().Var(&to, "to", "last record to print (default: the log's last)")
	return cmd
}

// dump prints the records numbered from through to. If one cannot be read, those
// before it are still printed.
func dump(output io.Writer, log *wal.Log, from, to uint64) error {
	if from > to {
		return nil
	}
	escape := isTerminal(output)
	w := bufio.NewWriterSize(output, 64<<10)
	for record, err := range log.Records(from) {
		if err != nil {
			return errors.Join(err, w.Flush())
		}
		// A bufio.Writer keeps its first error, for WriteByte and Flush to return.
		if escape {
			writeEscaped(w, record.Data)
		} else {
			_, _ = w.Write(record.Data)
		}
		if w.WriteByte('\n') != nil || record.Index == to {
			break
		}
	}
	return w.Flush()
}
