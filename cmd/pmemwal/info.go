package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func init() { subcommands = append(subcommands, newInfoCommand) }

func newInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info DIR",
		Short: "Describe a log",
		Long: `Print the bounds, times, sizes, owner, gaps, meta, consumers and streams of the
log in DIR, whether it is a backup or is rolled back, and whether its last writer
is live, closed it or crashed. The log is opened read-only. On persistent memory
it also prints the DIMMs, and the bad blocks in the log's files.

The exit status is 1 if damage is noticed, but only 'pmemwal verify' looks for
it. A log is read whole only if it has held a gap, in order to list the gaps.

The owner, the meta, and the names of consumers and streams are quoted as in a Go
string. In JSON, all but the owner are base64.`,
		Example: "  pmemwal info data\n  pmemwal info data --segments --json",
		Args:    operands("DIR"),
	}
	asJSON, options := jsonFlag(cmd), movedBufferFlag(cmd)
	segments := cmd.Flags().Bool("segments", false, "also list the segments and their indexes")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		return withReadOnly(args[0], options(), func(log *wal.Log) error {
			writer, err := log.Writer()
			if err != nil {
				return err
			}
			d := describe(log, status{writer.Live, writer.PID}, *segments)
			d.DIMMs, d.BadBlocks = inspectLog(cmd, log)
			if log.Stats().MayHaveGaps {
				report, err := inspect(cmd, "listing gaps", wal.Verify, args[0], options())
				if err != nil {
					return err
				}
				d.Gaps, d.Damaged = spans(report.Gaps), d.Damaged || len(report.Damage) > 0
			}
			var failure error
			d.Locked = d.lacksKey(options())
			if isSet(log) && !d.Locked {
				failure = withReadOnlySet(args[0], options(), func(set *streams.Set) error {
					d.Streams = listStreams(set)
					d.Damaged = d.Damaged || set.Recovery().Damaged
					return nil
				})
				d.Damaged = d.Damaged || errors.Is(failure, wal.ErrCorrupt)
			}
			if failure == nil && d.Damaged {
				failure = damaged(args[0])
			}
			return cmp.Or(show(cmd, d, *asJSON), failure)
		})
	})
	return cmd
}

type description struct {
	ID        string         `json:"id"`
	First     uint64         `json:"first"`
	Next      uint64         `json:"next"`
	Oldest    time.Time      `json:"oldest,omitzero"`
	Newest    time.Time      `json:"newest,omitzero"`
	LiveBytes int64          `json:"live_bytes"`
	DiskBytes int64          `json:"disk_bytes"`
	Method    walfile.Method `json:"method"`
	Medium    pmem.Medium    `json:"medium"`
	PowerSafe bool           `json:"power_safe"`
	Closed    bool           `json:"closed"`
	status
	provenance
	Version   int            `json:"format_version"`
	Damaged   bool           `json:"damaged"`
	Locked    bool           `json:"locked,omitempty"` // the meta and the streams cannot be read
	Gaps      []span         `json:"gaps"`
	Buffer    string         `json:"buffer,omitempty"`
	DIMMs     *dimms         `json:"dimms"`
	BadBlocks []badBlock     `json:"bad_blocks"`
	Meta      []metaPair     `json:"meta"`
	Consumers []consumerInfo `json:"consumers"`
	Streams   []streamInfo   `json:"streams,omitzero"`
	Segments  []segmentFile  `json:"segments,omitempty"`
}

type segmentFile struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	First  uint64 `json:"first"`
	Next   uint64 `json:"next"`
	Sealed bool   `json:"sealed"`
}

func describe(log *wal.Log, state status, withSegments bool) description {
	s := log.Stats()
	d := description{
		ID: s.ID, First: s.First, Next: s.Next, LiveBytes: s.LiveBytes, DiskBytes: s.DiskBytes, Method: s.Method,
		Medium: s.Medium, PowerSafe: s.PowerSafe, Closed: log.Recovery().Clean, Buffer: s.Buffer.Path, Meta: metaPairs(log),
		status: state, Damaged: log.Recovery().Damaged, Gaps: []span{},
		provenance: provenanceOf(s), Version: s.Version, Consumers: listConsumers(log),
		Oldest: timeNear(log, s.First, afterGap),
		Newest: timeNear(log, s.Next-1, beforeGap),
	}
	if withSegments {
		for _, segment := range log.Segments() {
			d.Segments = append(d.Segments, segmentFile(segment))
		}
	}
	return d
}

func (d description) lines() []string {
	safety := "power-safe"
	if !d.PowerSafe {
		safety = "not power-safe"
	}
	lines := []string{
		"id:      " + d.ID,
		fmt.Sprintf("holds:   %s; the next index is %d", describeRange(d.First, d.Next), d.Next),
		"size:    " + describeSizes(d.LiveBytes, d.DiskBytes),
		fmt.Sprintf("writer:  method %v, medium %v, %s", d.Method, d.Medium, safety),
		"state:   " + d.state(),
		fmt.Sprintf("format:  version %d", d.Version),
	}
	if !d.Oldest.IsZero() {
		lines = append(lines, "oldest:  "+formatTime(d.Oldest))
	}
	if !d.Newest.IsZero() {
		lines = append(lines, "newest:  "+formatTime(d.Newest))
	}
	lines = append(lines, d.facts()...)
	if d.Damaged {
		lines = append(lines, "damage:  found")
	}
	for _, gap := range d.Gaps {
		lines = append(lines, "gap:     "+gap.indexes())
	}
	if d.Buffer != "" {
		lines = append(lines, "buffer:  "+d.Buffer)
	}
	if d.DIMMs != nil {
		lines = append(lines, "DIMMs:   "+d.DIMMs.String())
	}
	for _, block := range d.BadBlocks {
		lines = append(lines, "bad:     "+block.String())
	}
	if d.Locked {
		lines = append(lines, "locked:  meta and streams are shown only with --key-file")
	}
	for _, pair := range d.Meta {
		lines = append(lines, fmt.Sprintf("meta:    %q = %q", pair.Key, pair.Value))
	}
	for _, consumer := range d.Consumers {
		lines = append(lines, "consumer: "+consumer.String())
	}
	for _, stream := range d.Streams {
		lines = append(lines, "stream:  "+stream.String())
	}
	for _, segment := range d.Segments {
		lines = append(lines, fmt.Sprintf("segment: %s, %s, %s", segment.Path, humanize.IBytes(uint64(segment.Size)), segment.contents()))
	}
	return lines
}

func (d description) state() string {
	process := ""
	if d.WriterPID != 0 {
		process = fmt.Sprintf(" (process %d)", d.WriterPID)
	}
	switch {
	case d.WriterLive:
		return "being written by a live writer" + process
	case d.Closed:
		return "closed"
	}
	return "not closed: its last writer" + process + " crashed, or this is a copy of an open log"
}

func (s segmentFile) contents() string {
	text := "indexes hidden by damage"
	if s.First != 0 && s.Next != 0 {
		text = span{s.First, s.Next}.indexes()
	}
	if s.Sealed {
		text += ", sealed"
	}
	return text
}

func describeSizes(live, disk int64) string {
	return fmt.Sprintf("%s live, %s on disk", humanize.IBytes(uint64(live)), humanize.IBytes(uint64(disk)))
}

// status is a wal.WriterStatus as JSON has it.
type status struct {
	WriterLive bool `json:"writer_live"`
	WriterPID  int  `json:"writer_pid,omitempty"`
}
