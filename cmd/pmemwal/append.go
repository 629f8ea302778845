package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newAppendCommand) }

func newAppendCommand() *cobra.Command {
	var opts wal.Options
	segmentSize := sizeFlag{least: wal.MinSegmentSize, most: wal.MaxSegmentSize}
	maxRecordSize := sizeFlag{bytes: wal.DefaultMaxRecordSize, least: 1, most: wal.LargestRecord}
	maxSize := sizeFlag{most: math.MaxInt64}
	maxDiskSize := sizeFlag{most: math.MaxInt64}
	bufferSize := sizeFlag{least: wal.MinBufferSize, most: wal.MaxBufferSize}
	var asJSON bool
	input := inputForm{kind: inputLines}
	cmd := &cobra.Command{
		Use:   "append DIR",
		Short: "Append standard input to a log, a record a line",
		Long: `Append standard input to the log in DIR, a record a line, creating the log if
there is none.

A record is every byte of its line but the final newline, so a carriage return
or a byte order mark stays. A last line without a newline is a record too.
Each line is a batch of its own, and is committed as it arrives. If one cannot
be appended, or Ctrl-C comes first, the error gives its number, and the lines
before it are in the log.

With --input json, each line is a record as dump --json prints it, and keeps its
index. An empty log goes on from the first index. After that, an index must be
the next, unless dump has marked a gap before it or --allow-gaps is given.

With --stream, DIR is a set of streams, and is created if there is none. The
lines that arrive together are one batch. A stream cannot have a gap.

--max-age and --drop-oldest drop records for good, consumed or not. The log does
not remember these flags or the caps, so they hold only while append runs.
So does --compression, and readers need no flag for it.

--key-file encrypts a log that holds no records yet. To change the key, give the
new one, and the last as --old-key-file.

` + sizeHelp + "\n" + durationHelp,
		Example: `  printf 'one\ntwo\n' | pmemwal append data
  pmemwal append data --segment-size 16MB --json < events.txt
  pmemwal append events --max-size 1GB --drop-oldest
  pmemwal append events --max-age 7d --max-disk-size 256MB --drop-oldest
  pmemwal append secrets --compression zstd --key-file log.key < events.txt
  pmemwal append set --stream tenant-7 < events.txt
  gunzip < data.jsonl.gz | pmemwal append data --input json`,
		Args: operands("DIR"),
	}
	selected := streamFlag(cmd, keyFlags(cmd, func() *wal.Options {
		opts.SegmentSize = segmentSize.bytes
		opts.MaxRecordSize = int(maxRecordSize.bytes)
		opts.MaxSize = maxSize.bytes
		opts.MaxDiskSize = maxDiskSize.bytes
		opts.BufferSize = bufferSize.bytes
		opts.Logger = newLogger(cmd)
		return &opts
	}))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		toStream := selected.isStream()
		switch {
		case toStream && opts.DropOldest:
			return errors.New("--drop-oldest and --stream exclude each other: it would drop what other streams need")
		case toStream && opts.MaxAge != 0:
			return errors.New("--max-age and --stream exclude each other: it would drop what other streams need")
		case toStream && maxDiskSize.bytes != 0:
			return errors.New("--max-disk-size and --stream exclude each other: --max-size caps a set")
		case maxDiskSize.bytes != 0 && maxDiskSize.bytes < wal.LeastDiskCap:
			return fmt.Errorf("--max-disk-size must be at least %s", formatSize(wal.LeastDiskCap))
		case toStream && input.allowsGaps:
			return errors.New("--allow-gaps and --stream exclude each other: a stream cannot have a gap")
		case toStream && (*selected.stream == "" || len(*selected.stream) > streams.MaxNameSize):
			return fmt.Errorf("--stream wants a name of 1 to %d bytes", streams.MaxNameSize)
		case bufferSize.bytes != 0 && opts.BufferPath == "":
			return errors.New("--buffer-size needs --buffer")
		case opts.DropOldest && maxSize.bytes == 0 && maxDiskSize.bytes == 0:
			return errors.New("--drop-oldest needs --max-size or --max-disk-size")
		case input.allowsGaps && input.kind != inputJSON:
			return errors.New("--allow-gaps needs --input json")
		}
		return selected.checkFlags()
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		input.maxRecordSize = int(maxRecordSize.bytes)
		appendTo := appendToLog
		if selected.isStream() {
			appendTo = appendToStream
		}
		result, err := appendTo(selected, args[0], input)
		if asJSON && result != nil { // also after a failure, when it tells a script where to go on
			err = errors.Join(err, showJSON(cmd, result))
		}
		return err
	})
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print the range appended as JSON")
	flags.Var(&input.kind, "input", "what a line is: lines (the record itself) or json (as dump --json prints)")
	flags.BoolVar(&input.allowsGaps, "allow-gaps", false, "with --input json, leave a gap wherever the indexes jump")
	flags.StringVar(&opts.Owner, "owner", "", ownerNeeded+"; a new log gets it")
	flags.TextVar(&opts.Compression, "compression", opts.Compression, "`name` of the compression: none, s2 or zstd")
	flags.Var(&opts.Method, "method", methodHelp())
	flags.Var(&segmentSize, "segment-size", "size of a segment file (default: 64 MiB, or a sixteenth of a cap if less)")
	flags.Lookup("segment-size").DefValue = "0" // which help does not print
	flags.Var(&maxRecordSize, "max-record-size", "longest record to accept")
	flags.Var(&maxSize, "max-size", "stop when the log holds this much; 0 is no cap")
	flags.Var(&maxDiskSize, "max-disk-size", "stop before the log's files take more than this; 0 is no cap")
	flags.Var((*durationFlag)(&opts.MaxAge), "max-age", "drop records older than this; 0 keeps them")
	flags.BoolVar(&opts.DropOldest, "drop-oldest", false, "at a cap, drop the oldest records and go on")
	flags.StringVar(&opts.BufferPath, "buffer", "", "`path` of a non-volatile buffer: a file on pmem, or a DAX device")
	flags.Var(&bufferSize, "buffer-size", "size of the buffer (default: the file's, or 16 MiB)")
	flags.Lookup("buffer-size").DefValue = "0" // which help does not print
	flags.Var((*modeFlag)(&opts.Mode), "mode", "permissions of new files (default: the log's, or 0600 for a new one)")
	flags.BoolVar(&opts.MustExist, "must-exist", false, "fail if there is no log in DIR")
	flags.BoolVar(&opts.RequirePmem, "require-pmem", false, "fail unless the buffer, or else DIR, is on real persistent memory")
	flags.BoolVar(&opts.KeepCache, "keep-cache", false, "leave what is written in the page cache")
	return cmd
}

// An inputForm is what standard input may hold.
type inputForm struct {
	kind          inputFlag
	maxRecordSize int
	allowsGaps    bool
}

// inputFlag says what a line is.
type inputFlag string

const (
	inputLines inputFlag = "lines"
	inputJSON  inputFlag = "json"
)

func (f *inputFlag) Type() string   { return "form" }
func (f *inputFlag) String() string { return string(*f) }

func (f *inputFlag) Set(text string) error {
	if *f = inputFlag(strings.ToLower(text)); *f != inputLines && *f != inputJSON {
		return errors.New("want lines or json")
	}
	return nil
}

// appendToLog has no result if the log does not open.
func appendToLog(selected selector, dir string, form inputForm) (*appended, error) {
	log, err := openWriter(dir, selected.options())
	if err != nil {
		return nil, err
	}
	a := newAppender(log)
	a.allowsGaps = form.allowsGaps
	a.warn = func(message string) { warn(selected.cmd, message) }
	err = errors.Join(appendInput(selected.cmd, dir, a, form), log.Close())
	a.Dropped = log.Stats().Dropped
	return &a.appended, err
}

// appendToStream has no result if the set does not open, or the stream is refused.
func appendToStream(selected selector, dir string, form inputForm) (result *appended, err error) {
	check := func(set *streams.Set) error { return checkNotRaft(set.Stream(*selected.stream)) }
	err = withCheckedSet(dir, selected.options(), check, func(set *streams.Set) error {
		a := newStreamAppender(set.Stream(*selected.stream))
		result = &a.appended
		return appendInput(selected.cmd, dir, a, form)
	})
	return result, err
}

// appendInput appends standard input, and leaves what is durable in the sink's tally.
func appendInput(cmd *cobra.Command, dir string, a sink, form inputForm) error {
	input := cmd.InOrStdin()
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			bar := newProgress(cmd, "appending")
			defer bar.finish()
			input = &meteredReader{input: file, bar: bar, total: info.Size()}
		}
	}
	add, maxLine := a.append, form.maxRecordSize
	if form.kind == inputJSON {
		im := &importer{sink: a, maxRecordSize: form.maxRecordSize}
		add, maxLine = im.add, maxJSONLine(form.maxRecordSize)
	}
	line, err := a.run(cmd.Context(), input, maxLine, add)
	if err != nil {
		return fmt.Errorf("append to %s stopped at line %d (lines appended: %d): %w", dir, line, a.tally().Records, err)
	}
	return nil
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
