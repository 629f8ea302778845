package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newDumpCommand) }

func newDumpCommand() *cobra.Command {
	var from, to indexFlag
	var count countFlag
	var times period
	cmd := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print a log's records, a line each",
		Long: `Print the records of the log in DIR, each followed by a newline. The log is
opened read-only, and may have a live writer. A set of streams needs --stream.

A file or a pipe gets the exact bytes. On a terminal, a backslash, a character
that does not print and a byte that is not UTF-8 are escaped as in a Go string:
\\, \n, \x1b, \u009b, \xff.

--since and --until miss no record that was appended between them, and may take
in a second more at either end.
` + timeHelp + `
` + durationHelp + `

A gap is named on standard error and passed. So is damage with --skip-damage,
but the exit status is then 1.

With --json, the record after a gap has the key "gap_from", and a dump that
fails ends in {"error":"..."}, which append refuses.`,
		Example: `  pmemwal dump data --from 100 --to 199
  pmemwal dump data --last 10 --follow --json
  pmemwal dump data --since "2 hours ago" --until 90min
  pmemwal dump data --skip-damage --hex
  pmemwal dump set --stream group-1`,
		Args: operands("DIR"),
	}
	d := dumper{cmd: cmd}
	cmd.Flags().BoolVar(&d.asJSON, "json", false, `print {"index":N,"data":"BASE64"} for each record`)
	cmd.Flags().BoolVar(&d.asHex, "hex", false, "print each record in hexadecimal")
	cmd.Flags().BoolVar(&d.skipsDamage, "skip-damage", false, "go on after damage")
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more records, until --to or Ctrl-C")
	cmd.Flags().Var(&from, "from", "first record to print (default: the log's first)")
	cmd.Flags().Var(&to, "to", "last record to print (default: the log's last)")
	cmd.Flags().Var(&times.since, "since", "print the records appended from this time on")
	cmd.Flags().Var(&times.until, "until", "print the records appended up to this time")
	cmd.Flags().Var(&count, "last", "print only this many records, up to the end, --to or --until")
	selected := streamFlag(cmd, scanFlags(cmd))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case to != 0 && from > to:
			return fmt.Errorf("--from %d is after --to %d", from, to)
		case from != 0 && cmd.Flags().Changed("last"):
			return errors.New("--from and --last exclude each other")
		case from != 0 && times.since.given:
			return errors.New("--from and --since exclude each other")
		case to != 0 && times.until.given:
			return errors.New("--to and --until exclude each other")
		case *follow && selected.isStream():
			return errors.New("--follow and --stream exclude each other: only the process that writes a set can follow its streams")
		case d.asHex && d.asJSON:
			return errors.New("--hex and --json exclude each other")
		}
		return times.check(*follow, selected.isStream())
	}
	dumpDir := func(dir string) error {
		dump := func(source logOrStream, records iteration, within span, mayHaveGaps bool) (err error) {
			first, next := source.Bounds()
			if to != 0 && uint64(to) < first {
				return fmt.Errorf("%w: --to is %d, and the first record is %d", wal.ErrNotFound, to, first)
			}
			first = max(first, within.First)
			d.log, d.next, d.last = source, cmp.Or(uint64(from), first), cmp.Or(uint64(to), math.MaxUint64)
			if within.Next != math.MaxUint64 {
				d.last = within.Next - 1
			}
			end := min(d.last, next-1) + 1
			if cmd.Flags().Changed("last") {
				d.next = startOfLast(source, span{first, end}, uint64(count), mayHaveGaps)
			}
			if d.asJSON {
				d.gapFrom = startOfGapBefore(source, d.next)
			}
			if *follow {
				err = d.follow()
			} else {
				err = d.upTo(records, end)
			}
			if err == nil && d.metDamage {
				return damaged(dir)
			}
			return err
		}
		return selected.read(dir, func(t target) (err error) {
			log, isLog := t.logOrStream.(*wal.Log)
			if !isLog {
				return dump(t, t.Records, span{0, math.MaxUint64}, true)
			}
			within, err := times.indexesIn(log)
			if err != nil {
				return err
			}
			return dump(log, log.Scan, within, log.Stats().MayHaveGaps)
		})
	}
	cmd.RunE = work(func(_ *cobra.Command, args []string) error {
		err := dumpDir(args[0])
		if err != nil && d.asJSON && !d.outputBroke {
			_ = writeJSON(d.output(), exportFailure{err.Error()}) // err sets the exit status
		}
		return err
	})
	return cmd
}

// startOfLast returns the index from which within has count records, or its first. Damaged records
// count, and gaps do not. Whatever else goes wrong is left for the dump to meet.
func startOfLast(log logOrStream, within span, count uint64, mayHaveGaps bool) uint64 {
	start := within.Next
	for count > 0 && start > within.First {
		end := start
		start, count = end-min(count, end-within.First), 0
		for at := start; mayHaveGaps && at < end; at++ {
			var gap *wal.GapError
			if _, err := log.Read(at); errors.As(err, &gap) {
				count += min(gap.Next, end) - at
				start, at = min(start, gap.First), gap.Next-1
			}
		}
	}
	return max(start, within.First)
}

// startOfGapBefore returns the first index of the gap that reaches up to index, or 0. With it, an export
// that is split at a gap still marks that gap.
func startOfGapBefore(log logOrStream, index uint64) (start uint64) {
	for {
		var gap *wal.GapError
		if _, err := log.Read(index - 1); !errors.As(err, &gap) {
			return start
		}
		start, index = gap.First, gap.First
	}
}

// An iteration yields the records from an index on.
type iteration func(from uint64) iter.Seq2[wal.Record, error]

// A dumper prints the records from next through last.
type dumper struct {
	cmd                        *cobra.Command
	log                        logOrStream
	asJSON, asHex, skipsDamage bool

	next, last  uint64
	gapFrom     uint64 // where the gap that ends at next begins, or 0
	metDamage   bool
	outputBroke bool
}

func (d *dumper) output() io.Writer { return interruptibleWriter{d.cmd.Context(), d.cmd.OutOrStdout()} }

// follow is done, not failed, when Ctrl-C ends it.
func (d *dumper) follow() error {
	ctx, cancel := whileRead(d.cmd.Context(), d.cmd.OutOrStdout())
	defer cancel()
	err := d.run(func(from uint64) iter.Seq2[wal.Record, error] { return d.log.Follow(ctx, from) })
	if errors.Is(err, context.Canceled) || errors.Is(err, errInterrupted) {
		return nil
	}
	return err
}

// upTo does not wait for records. It expects them to end before the given index.
func (d *dumper) upTo(records iteration, end uint64) error {
	// Only a file keeps the records off the terminal, where a pipe may lead back to it.
	if file, ok := d.cmd.OutOrStdout().(*os.File); !ok || !hasType(file, regularFile) {
		return d.run(records)
	}
	bar, whole := newProgress(d.cmd, "dumping"), span{d.next, end}
	defer bar.finish()
	return d.run(func(from uint64) iter.Seq2[wal.Record, error] { return metered(records(from), bar, whole) })
}

// metered moves a bar as the records of whole go by.
func metered(records iter.Seq2[wal.Record, error], bar *progress, whole span) iter.Seq2[wal.Record, error] {
	return func(yield func(wal.Record, error) bool) {
		for record, err := range records {
			if err == nil {
				bar.set(int64(record.Index-whole.First), int64(whole.Next-whole.First))
			}
			if !yield(record, err) {
				return
			}
		}
	}
}

// run starts a new iteration after each gap, and each damaged range that it may pass.
func (d *dumper) run(records iteration) error {
	w := bufio.NewWriterSize(d.output(), 64<<10)
	for d.next <= d.last {
		readErr := d.print(w, records(d.next))
		writeErr := w.Flush()
		d.outputBroke = writeErr != nil
		if readErr != nil {
			if err := d.pass(readErr); err != nil {
				return err // it says more than writeErr, and must set the exit status
			}
		}
		if readErr == nil || writeErr != nil {
			return unlessClosedPipe(writeErr)
		}
	}
	return nil
}

// pass moves past what a read has met and says so, or returns the error.
func (d *dumper) pass(err error) error {
	var gap *wal.GapError
	var damage *wal.CorruptionError
	switch {
	case errors.As(err, &gap):
		warn(d.cmd, "passed a gap: "+span(*gap).indexes())
		d.next, d.gapFrom = gap.Next, cmp.Or(d.gapFrom, gap.First)
	case !errors.As(err, &damage) || damage.Next <= d.next:
		return err
	case !d.skipsDamage:
		return fmt.Errorf("%w; --skip-damage prints the records after it", err)
	default:
		warn(d.cmd, "passed damage: "+place{damage.Path, damage.Offset, d.next, damage.Reason, damage.Next}.String())
		d.next, d.gapFrom, d.metDamage = damage.Next, 0, true
	}
	return nil
}

// print returns what ended records, or Ctrl-C. An error of writing is left in w, which keeps its first.
func (d *dumper) print(w *bufio.Writer, records iter.Seq2[wal.Record, error]) error {
	ctx, write := d.cmd.Context(), writerFor(d.cmd.OutOrStdout())
	var line []byte
	var end uint64
	for record, err := range records {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		switch {
		case d.asJSON:
			line = exported{record, d.gapFrom}.appendTo(line[:0])
			_, _ = w.Write(line)
		case d.asHex:
			line = hex.AppendEncode(line[:0], record.Data)
			_, _ = w.Write(line)
		default:
			write(w, record.Data)
		}
		d.next, d.gapFrom = record.Index+1, 0
		if w.WriteByte('\n') != nil || record.Index == d.last {
			break
		}
		// Nothing stays buffered once the log's end is reached, as a follower may then wait.
		if d.next >= end {
			if _, end = d.log.Bounds(); w.Flush() != nil {
				break
			}
		}
	}
	return nil
}
