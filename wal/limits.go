package wal

import "github.com/pmemkit/pmem/wal/internal/format"

// The limits and defaults of a log, in bytes.
const (
	MinSegmentSize     = format.MinSegmentSize
	DefaultSegmentSize = 64 << 20
	MaxSegmentSize     = format.MaxSegmentSize

	DefaultMaxRecordSize = 64 << 20
	// LargestRecord is the highest Options.MaxRecordSize.
	LargestRecord = format.MaxRecordSize
	// MaxBatchSize bounds the summed RecordSize of one append.
	MaxBatchSize = format.MaxBatchSize

	MinBufferSize = format.MinRingSize
	MaxBufferSize = format.MaxRingSize

	// LeastDiskCap is the lowest Options.MaxDiskSize.
	LeastDiskCap = 1 << 20

	// MaxMetaSize bounds a log's meta: all keys and values, and four bytes for each key.
	MaxMetaSize = format.MaxMetaSize
)

const (
	// MaxConsumers is how many consumers a log can have.
	MaxConsumers = format.MaxConsumers
	// FormatVersion is the format that this release writes, and the newest that it reads.
	FormatVersion = format.Version
	// ControlFile is the name of the file that makes a directory a log. It changes with the meta and each truncation.
	ControlFile = format.ControlName
)

// RecordSize returns how much a record of the given length counts in Stats.LiveBytes and towards the limits.
func RecordSize(length int) int64 { return format.RecordSize(length) }
