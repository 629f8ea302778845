package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func init() { subcommands = append(subcommands, newBenchCommand) }

const (
	maxBenchWriters = 1024
	maxBenchRecord  = 16 << 20
	maxBenchSegment = 1 << 30
	// maxBenchInFlight bounds writers × size, which the log may hold in memory.
	maxBenchInFlight = 128 << 20
)

func newBenchCommand() *cobra.Command {
	writers, duration, method, bufferDir := writersFlag(1), runTimeFlag(5*time.Second), walfile.Auto, ""
	size := sizeFlag{bytes: 256, least: 1, most: maxBenchRecord}
	segmentSize := sizeFlag{bytes: wal.DefaultSegmentSize, least: wal.MinSegmentSize, most: maxBenchSegment}
	cmd := &cobra.Command{
		Use:   "bench DIR",
		Short: "Time durable appends to a scratch log",
		Long: `Time durable appends to a scratch log in DIR. Each writer appends one record, waits
until it is durable, and appends the next. Percentiles are right to within 1%.

Writers times size may be up to 128 MiB. The log is trimmed as it goes: however long
the run, it keeps at most three segments of records, or twice writers times size if
that is more. With the spare segments, the defaults need up to 640 MiB of disk.

` + scratchHelp + "\n\n" + sizeHelp,
		Example: "  pmemwal bench /mnt/ssd --writers 64 --size 1K\n  pmemwal bench /mnt/ssd --buffer /mnt/pmem --json",
		Args:    operands("DIR"),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if int64(writers)*size.bytes > maxBenchInFlight {
				return fmt.Errorf("--writers %d times --size %v is more than %s", writers, &size, formatSize(maxBenchInFlight))
			}
			if cmd.Flags().Changed("buffer") && bufferDir == "" {
				return errors.New("--buffer needs a directory")
			}
			return nil
		},
	}
	asJSON, flags := jsonFlag(cmd), cmd.Flags()
	flags.Var(&writers, "writers", fmt.Sprintf("how many append at once, from 1 to %d", maxBenchWriters))
	flags.Var(&size, "size", "size of a record, from 1 B to "+formatSize(size.most))
	flags.Var(&method, "method", methodHelp())
	flags.Var(&duration, "duration", "how long to append, "+runTimeRange)
	flags.Var(&segmentSize, "segment-size", "size of a segment file, from "+formatSize(segmentSize.least)+" to "+formatSize(segmentSize.most))
	flags.StringVar(&bufferDir, "buffer", "", "`directory`, on pmem, in which to make a scratch buffer of 16 MiB")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		plan := benchPlan{
			dir: args[0], bufferDir: bufferDir, method: method, writers: int(writers),
			size: int(size.bytes), segmentSize: segmentSize.bytes, duration: time.Duration(duration),
		}
		bar := newProgress(cmd, "appending")
		r, err := plan.run(cmd.Context(), bar)
		bar.finish()
		if err != nil {
			return err
		}
		return show(cmd, r, *asJSON)
	})
	return cmd
}

// writersFlag is always decimal, as indexFlag is.
type writersFlag int

func (f *writersFlag) Type() string   { return "number" }
func (f *writersFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *writersFlag) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > maxBenchWriters {
		return fmt.Errorf("want a number from 1 to %d", maxBenchWriters)
	}
	*f = writersFlag(n)
	return nil
}

type benchReport struct {
	Dir              string         `json:"dir"`
	Writers          int            `json:"writers"`
	Size             int            `json:"size_bytes"`
	SegmentSize      int64          `json:"segment_size_bytes"`
	Method           walfile.Method `json:"method"`
	BufferMethod     string         `json:"buffer_method,omitempty"`
	Medium           pmem.Medium    `json:"medium"`
	PowerSafe        bool           `json:"power_safe"`
	Elapsed          time.Duration  `json:"elapsed_ns"`
	Appends          uint64         `json:"appends"`
	Commits          uint64         `json:"commits"`
	AppendRate       float64        `json:"appends_per_second"`
	ByteRate         float64        `json:"bytes_per_second"`
	AppendsPerCommit float64        `json:"appends_per_commit"`
	Median           time.Duration  `json:"latency_p50_ns"`
	P90              time.Duration  `json:"latency_p90_ns"`
	P99              time.Duration  `json:"latency_p99_ns"`
	P999             time.Duration  `json:"latency_p999_ns"`
	Longest          time.Duration  `json:"latency_max_ns"`
}

func (r benchReport) lines() []string {
	method, safety := r.Method.String(), "power-safe"
	if r.BufferMethod != "" {
		method += " behind a buffer with " + r.BufferMethod
	}
	if !r.PowerSafe {
		safety = "not power-safe"
	}
	return []string{
		fmt.Sprintf("writers: %d, with records of %s, for %v", r.Writers, formatSize(int64(r.Size)), r.Elapsed.Round(time.Millisecond)),
		fmt.Sprintf("storage: method %s, medium %v, %s", method, r.Medium, safety),
		fmt.Sprintf("rate:    %s appends/s, %s MiB/s", formatRate(r.AppendRate), formatRate(r.ByteRate/(1<<20))),
		fmt.Sprintf("commits: %s, with %.1f appends each", humanize.Comma(int64(r.Commits)), r.AppendsPerCommit),
		fmt.Sprintf("latency: median %s, p90 %s, p99 %s, p99.9 %s, max %s",
			formatLatency(r.Median), formatLatency(r.P90), formatLatency(r.P99), formatLatency(r.P999), formatLatency(r.Longest)),
	}
}
