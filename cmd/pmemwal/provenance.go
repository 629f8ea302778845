package main

import (
	"fmt"
	"log/slog"

	"github.com/pmemkit/pmem/wal"
)

// provenance is whose log it is, how it is stored, and what has happened to it.
type provenance struct {
	Owner       string          `json:"owner"`
	Backup      wal.BackupKind  `json:"backup"`
	RolledBack  bool            `json:"rolled_back"`
	Compression wal.Compression `json:"compression,omitzero"`
	Keys        []string        `json:"keys,omitempty"`
}

func provenanceOf(s wal.Stats) provenance {
	return provenance{s.Owner, s.Backup, s.RolledBack, s.Compression, s.Keys}
}

// peek returns a log's provenance, or false if the log does not open. The command's own work reports why.
func peek(dir string, opts *wal.Options) (found provenance, ok bool) {
	quiet := wal.Options{BufferPath: opts.BufferPath, KeepCache: opts.KeepCache, Logger: slog.New(slog.DiscardHandler)}
	_ = withReadOnly(dir, &quiet, func(log *wal.Log) error {
		found, ok = provenanceOf(log.Stats()), true
		return nil
	})
	return found, ok
}

var backupMeanings = map[wal.BackupKind]string{
	wal.BackupMirror:  "an update drops what its source has dropped",
	wal.BackupHistory: "it keeps what its source drops from the front",
	wal.BackupUnknown: "an older format did not say whether it is a history",
}

// facts has no line for what an ordinary log lacks.
func (p provenance) facts() (lines []string) {
	if p.Owner != "" {
		lines = append(lines, fmt.Sprintf("owner:   %q", p.Owner))
	}
	if p.Backup != "" {
		lines = append(lines, fmt.Sprintf("backup:  %s; %s", p.Backup, backupMeanings[p.Backup]))
	}
	if p.Compression != 0 {
		lines = append(lines, "compression: "+p.Compression.String())
	}
	if len(p.Keys) > 0 {
		lines = append(lines, "key:     "+p.Keys[0])
		for _, id := range p.Keys[1:] {
			lines = append(lines, "old key: "+id)
		}
	}
	if p.RolledBack {
		lines = append(lines, "rolled back: it may lack records or meta that it once acknowledged")
	}
	return lines
}
