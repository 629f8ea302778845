package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newAppendCommand) }

func newAppendCommand() *cobra.Command {
	opts := wal.Options{Mode: 0o600}
	segmentSize := sizeFlag{bytes: 64 << 20, least: format.MinSegmentSize, most: format.MaxSegmentSize}
	maxRecordSize := sizeFlag{bytes: 64 << 20, least: 1, most: format.MaxRecordSize}
	maxSize := sizeFlag{most: math.MaxInt64}
	bufferSize := sizeFlag{least: format.MinRingSize, most: format.MaxRingSize}
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "append DIR",
		Short: "Append standard input to a log, a record a line",
		Long: `Append standard input to the log in DIR, a record a line, creating the log if
there is none.

A record is every byte of its line but the final newline, so a carriage return
or a byte order mark stays. A last line without a newline is a record too.
Lines are committed as they arrive. If one cannot be appended, or Ctrl-C comes
first, the error gives its number, and the lines before it are in the log.

` + sizeHelp,
		Example: `  printf 'one\ntwo\n' | pmemwal append data
  pmemwal append data --segment-size 16MB --json < events.txt`,
		Args: operands("DIR"),
		PreRunE: func(*cobra.Command, []string) error {
			if bufferSize.bytes != 0 && opts.BufferPath == "" {
				return errors.New("--buffer-size needs --buffer")
			}
			return nil
		},
		RunE: work(func(cmd *cobra.Command, args []string) error {
			opts.SegmentSize = segmentSize.bytes
			opts.MaxRecordSize = int(maxRecordSize.bytes)
			opts.MaxSize = maxSize.bytes
			opts.BufferSize = bufferSize.bytes
			opts.Logger = newLogger(cmd)
			log, err := wal.Open(args[0], &opts)
			if err != nil {
				return err
			}
			if err := refuseSet(log); err != nil {
				return errors.Join(err, log.Close())
			}
			_, first := log.Bounds()
			kept, err := appendInput(cmd, log, &opts)
			if err != nil {
				err = fmt.Errorf("append to %s stopped at line %d (lines appended: %d): %w", args[0], kept+1, kept, err)
			}
			err = errors.Join(err, log.Close())
			if asJSON { // also after a failure, when it tells a script where to go on
				result := appended{First: first, Next: first + uint64(kept), Records: kept}
				err = errors.Join(err, unlessClosedPipe(json.NewEncoder(cmd.OutOrStdout()).Encode(result)))
			}
			return err
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print the range appended as JSON")
	flags.Var(&opts.Method, "method", methodHelp())
	flags.Var(&segmentSize, "segment-size", "size of a segment file")
	flags.Var(&maxRecordSize, "max-record-size", "longest line to accept")
	flags.Var(&maxSize, "max-size", "stop when the log holds this much; 0 is no cap")
	flags.StringVar(&opts.BufferPath, "buffer", "", "`path` of a non-volatile buffer: a file on pmem, or a DAX device")
	flags.Var(&bufferSize, "buffer-size", "size of the buffer (default: the file's, or 16 MiB)")
	flags.Lookup("buffer-size").DefValue = "0" // which help does not print
	flags.Var((*modeFlag)(&opts.Mode), "mode", "permissions of new files")
	flags.BoolVar(&opts.MustExist, "must-exist", false, "fail if there is no log in DIR")
	flags.BoolVar(&opts.RequirePmem, "require-pmem", false, "fail unless the buffer, or else DIR, is on real persistent memory")
	flags.BoolVar(&opts.KeepCache, "keep-cache", false, "leave what is written in the page cache")
	return cmd
}

// appended is the range of indexes that standard input's lines got.
type appended struct {
	First   uint64 `json:"first"`
	Next    uint64 `json:"next"`
	Records int64  `json:"records"`
}

func appendInput(cmd *cobra.Command, log *wal.Log, opts *wal.Options) (kept int64, err error) {
	input := cmd.InOrStdin()
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			bar := newProgress(cmd, "appending")
			defer bar.finish()
			input = &meteredReader{input: file, bar: bar, total: info.Size()}
		}
	}
	input = &interruptibleReader{ctx: cmd.Context(), input: input}
	// Batches well below a segment's size leave little of it unused.
	batchSize := int(min(readSize, opts.SegmentSize/4))
	return appendLines(log, newLineReader(input, opts.MaxRecordSize, batchSize))
}

// A meteredReader moves a bar as it is read.
type meteredReader struct {
	input       io.Reader
	bar         *progress
	done, total int64
}

func (r *meteredReader) Read(p []byte) (int, error) {
	n, err := r.input.Read(p)
	r.done += int64(n)
	r.bar.set(r.done, r.total)
	return n, err
}

// appendLines appends every line and returns how many are durable.
func appendLines(log *wal.Log, lines *lineReader) (kept int64, err error) {
	for {
		batch, err := lines.next()
		if errors.Is(err, io.EOF) {
			return kept, nil
		}
		if err != nil {
			return kept, err
		}
		n, err := appendPrefix(log, batch)
		kept += int64(n)
		if err != nil {
			return kept, err
		}
	}
}

// appendPrefix appends as many records as there is room for. Append is all or
// nothing, so a batch that is refused whole is offered again in halves.
func appendPrefix(log *wal.Log, records [][]byte) (n int, err error) {
	for step := len(records); n < len(records); {
		step = min(step, len(records)-n)
		_, err := log.Append(records[n : n+step]...)
		switch {
		case err == nil:
			n += step
		case step > 1 && (errors.Is(err, wal.ErrFull) || errors.Is(err, wal.ErrTooLarge)):
			step /= 2
		default:
			return n, err
		}
	}
	return n, nil
}
