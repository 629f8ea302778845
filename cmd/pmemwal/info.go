package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func init() { subcommands = append(subcommands, newInfoCommand) }

func newInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info DIR",
		Short: "Describe a log",
		Long: `Print the bounds, sizes and meta of the log in DIR, and the method and medium of
its last writer. The log is opened read-only, and may have a live writer.

Meta is quoted as in a Go string; in JSON, keys and values are base64.`,
		Example: "  pmemwal info data\n  pmemwal info data --segments --json",
		Args:    operands("DIR"),
	}
	asJSON, options := jsonFlag(cmd), movedBufferFlag(cmd)
	segments := cmd.Flags().Bool("segments", false, "also list the segments")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		return withReadOnly(args[0], options(), func(log *wal.Log) error {
			return show(cmd, describe(log, *segments), *asJSON)
		})
	})
	return cmd
}

func withReadOnly(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	opts.ReadOnly = true
	log, err := wal.Open(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

type description struct {
	ID        string         `json:"id"`
	First     uint64         `json:"first"`
	Next      uint64         `json:"next"`
	LiveBytes int64          `json:"live_bytes"`
	DiskBytes int64          `json:"disk_bytes"`
	Method    walfile.Method `json:"method"`
	Medium    pmem.Medium    `json:"medium"`
	PowerSafe bool           `json:"power_safe"`
	Closed    bool           `json:"closed"`
	Buffer    string         `json:"buffer,omitempty"`
	Meta      []metaPair     `json:"meta"`
	Segments  []segmentFile  `json:"segments,omitempty"`
}

type metaPair struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

type segmentFile struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

func describe(log *wal.Log, withSegments bool) description {
	s := log.Stats()
	d := description{
		ID: s.ID, First: s.First, Next: s.Next, LiveBytes: s.LiveBytes, DiskBytes: s.DiskBytes, Method: s.Method,
		Medium: s.Medium, PowerSafe: s.PowerSafe, Closed: log.Recovery().Clean, Buffer: s.Buffer.Path, Meta: []metaPair{},
	}
	for _, key := range log.MetaKeys() {
		if value, ok := log.Meta(key); ok {
			d.Meta = append(d.Meta, metaPair{[]byte(key), value})
		}
	}
	if withSegments {
		for _, segment := range log.Segments() {
			d.Segments = append(d.Segments, segmentFile{segment.Path, segment.Size})
		}
	}
	return d
}

func (d description) lines() []string {
	safety, state := "power-safe", "closed"
	if !d.PowerSafe {
		safety = "not power-safe"
	}
	if !d.Closed {
		state = "being written, or not closed by its last writer"
	}
	lines := []string{
		"id:      " + d.ID,
		fmt.Sprintf("holds:   %s; the next index is %d", describeRange(d.First, d.Next), d.Next),
		"size:    " + describeSizes(d.LiveBytes, d.DiskBytes),
		fmt.Sprintf("writer:  method %v, medium %v, %s", d.Method, d.Medium, safety),
		"state:   " + state,
	}
	if d.Buffer != "" {
		lines = append(lines, "buffer:  "+d.Buffer)
	}
	for _, pair := range d.Meta {
		lines = append(lines, fmt.Sprintf("meta:    %q = %q", pair.Key, pair.Value))
	}
	for _, segment := range d.Segments {
		lines = append(lines, fmt.Sprintf("segment: %s, %s", segment.Path, humanize.IBytes(uint64(segment.Size))))
	}
	return lines
}

func describeSizes(live, disk int64) string {
	return fmt.Sprintf("%s live, %s on disk", humanize.IBytes(uint64(live)), humanize.IBytes(uint64(disk)))
}
