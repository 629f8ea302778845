package wal

import (
	"cmp"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/writer"
	"github.com/pmemkit/pmem/walfile"
)

const (
	defaultCacheSize = 8 << 20
	maxPreallocated  = 4096 // segments
)

// Options configure Open. The zero value, like a nil *Options, is safe and fast. Only Owner and Key bind
// a closed log: the others may differ from one Open to the next.
type Options struct {
	// Owner names the layer that keeps its data in this log, in up to 64 bytes. A log that was made with another,
	// or with none, is ErrOwner to a writer and to Repair. Readers need none.
	Owner string
	// RefuseRollback makes a log that is rolled back ErrRolledBack to a writer: see Recovery.
	RefuseRollback bool

	// Method makes the segments durable.
	Method walfile.Method
	// Mode is the permission of new files, before the umask. With 0 they get the mode and group of the log's control
	// file, which for a new log is 0600. New directories can be entered by whoever can read the files.
	Mode fs.FileMode
	// SegmentSize is from 64 KiB to 4 GiB, and is rounded down to a multiple of 4 KiB; the default
	// is 64 MiB, or a sixteenth of a cap if that is less. A new log's segments start at 64 KiB and double up to it, as
	// they are filled.
	SegmentSize int64
	// MaxRecordSize is the longest record that Append takes, whatever the segment size: up to
	// 1 GiB, and by default 64 MiB. It does not limit reading.
	MaxRecordSize int
	// MaxSize caps Stats.LiveBytes; 0 is no cap.
	MaxSize int64
	// MaxDiskSize caps the blocks of the log's files at every moment; 0 is no cap. It is at least 1 MiB, and at least
	// half of it holds records once it is reached. It leaves out the buffer, the directories "cut-*" and "salvage-*",
	// and files that a backup or another name still holds.
	MaxDiskSize int64
	// DropOldest has an append that would pass a cap drop the oldest records, read or not: as
	// many as it needs, and about an eighth of the cap more. A full disk is still ErrFull.
	DropOldest bool
	// MaxAge drops older records, read or not, also while the log is idle; 0 keeps them. It is never early, and late
	// by at most a tenth of it or 2 s, whichever is more, unless the clock has stepped back.
	MaxAge time.Duration
	// DropConsumed drops, within 2 s, what every consumer has acknowledged. With no consumers it drops nothing.
	DropConsumed bool
	// Preallocate is how many bytes of segments the log keeps however little it holds, also once it
	// is closed. Open makes those that are missing ready for appends, or fails with ErrFull. It is at
	// most 4,096 times SegmentSize, and is rounded up to a multiple of 4 KiB and to at least 64 KiB.
	Preallocate int64
	// CommitDelay is the longest that a commit waits for the writers of the one before it to come
	// back. With 0 it is half a commit's time, and at most 200 µs. A lone writer never waits, and
	// nor does a commit on pmem.
	CommitDelay time.Duration
	// Compression compresses the records that share a commit together, in packs of up to 64 KiB. What does not shrink
	// is stored as it is. Readers need no option, and it may differ from one Open to the next.
	Compression Compression
	// Key, of KeySize bytes, has the records and the meta encrypted and authenticated, by AES-256-GCM. A log takes its
	// first key only while it holds no records, and a writer without it is ErrKey from then on. A read-only Log needs
	// it only for records and meta. To change it, give the new one here and the last among OldKeys.
	Key []byte `json:"-"`
	// OldKeys read what they wrote. Stats.Keys says which are still needed.
	OldKeys [][]byte `json:"-"`

	// CacheSize is the memory for recently written and read records, which is taken only once
	// something reads: up to 64 GiB, 8 MiB by default, and none if it is negative.
	CacheSize int64
	// KeepCache leaves in the page cache what is written, under the methods that use it, and what
	// Open, iterators and Verify read. By default they leave it as they found it, but for the
	// log's last few megabytes. Read always uses the page cache.
	KeepCache bool
	// MustExist makes a missing log fs.ErrNotExist, not a new one.
	MustExist bool
	// ReadOnly changes nothing, and so implies MustExist. It works beside a live writer in
	// another process, and keeps up with it.
	ReadOnly bool
	// RequirePmem makes Open fail with pmem.ErrNotPmem unless commits end on real pmem: the
	// buffer if there is one, else the segments.
	RequirePmem bool
	// BufferPath names a non-volatile buffer in front of the segments: a file, which is created if
	// need be, or a DAX device. Commits end there, and records move on in the background. It must be
	// empty, all zeros or a released buffer. After a crash Open finds it by itself, unless the log
	// has been moved or copied.
	BufferPath string
	// BufferSize is from 64 KiB to 4 GiB, and is rounded down to a multiple of 4 KiB. With 0 an
	// existing file keeps its size, and a new file or a device gives 16 MiB.
	BufferSize int64
	// Logger hears of recovery, and of a log that is not power-safe; nil is slog.Default.
	Logger *slog.Logger
	// Progress, if set, hears from Verify and Repair how many of the live bytes they have checked.
	Progress func(done, total int64) `json:"-"`

	wallClock func() time.Time // tests replace it
}

// withDefaults checks o and fills it in.
func (o *Options) withDefaults() (Options, error) {
	filled := *cmp.Or(o, new(Options))
	filled.Mode = cmp.Or(filled.Mode, 0o600)
	filled.SegmentSize = cmp.Or(filled.SegmentSize, filled.defaultSegmentSize())
	filled.MaxRecordSize = cmp.Or(filled.MaxRecordSize, DefaultMaxRecordSize)
	filled.CacheSize = cmp.Or(filled.CacheSize, defaultCacheSize)
	filled.Logger = cmp.Or(filled.Logger, slog.Default())
	if filled.wallClock == nil {
		filled.wallClock = time.Now
	}
	err := filled.check()
	filled.SegmentSize &^= format.DataStart - 1
	if filled.Preallocate > 0 {
		filled.Preallocate = max(format.MinSegmentSize, (filled.Preallocate+format.DataStart-1)&^(format.DataStart-1))
	}
	return filled, err
}

func (o *Options) defaultSegmentSize() int64 {
	size := int64(DefaultSegmentSize)
	for _, limit := range []int64{o.MaxSize, o.MaxDiskSize} {
		if limit > 0 {
			size = min(size, limit/16)
		}
	}
	return max(size, MinSegmentSize, min(o.Preallocate/maxPreallocated+MinSegmentSize/2, DefaultSegmentSize))
}

func (o *Options) check() error {
	switch {
	case !fileio.Method(o.Method).Valid():
		return invalid("unknown method %d", int(o.Method))
	case o.Mode&^fs.ModePerm != 0 || o.Mode&0o600 != 0o600 && !o.ReadOnly:
		return invalid("Mode %v must be a permission that lets the owner read and write", o.Mode)
	case o.SegmentSize < format.MinSegmentSize || o.SegmentSize > format.MaxSegmentSize:
		return invalid("SegmentSize %d is not between 64 KiB and 4 GiB", o.SegmentSize)
	case o.MaxRecordSize < 0 || o.MaxRecordSize > format.MaxRecordSize:
		return invalid("MaxRecordSize %d is negative or over 1 GiB", o.MaxRecordSize)
	case len(o.Owner) > format.MaxOwnerSize:
		return invalid("Owner has %d bytes, and the limit is %d", len(o.Owner), format.MaxOwnerSize)
	case o.MaxSize < 0:
		return invalid("MaxSize %d is negative", o.MaxSize)
	case o.MaxDiskSize != 0 && o.MaxDiskSize < LeastDiskCap:
		return invalid("MaxDiskSize %d is under 1 MiB", o.MaxDiskSize)
	case o.MaxDiskSize != 0 && o.SegmentSize > o.MaxDiskSize/8:
		return invalid("SegmentSize %d is over an eighth of MaxDiskSize %d", o.SegmentSize, o.MaxDiskSize)
	case o.MaxDiskSize != 0 && o.Preallocate > o.MaxDiskSize/4*3:
		return invalid("Preallocate %d is over three quarters of MaxDiskSize %d", o.Preallocate, o.MaxDiskSize)
	case o.Compression > Zstd:
		return invalid("unknown compression %d", uint8(o.Compression))
	case o.MaxAge < 0:
		return invalid("MaxAge %v is negative", o.MaxAge)
	case o.DropOldest && o.MaxSize == 0 && o.MaxDiskSize == 0:
		return invalid("DropOldest needs a MaxSize or a MaxDiskSize")
	case o.Preallocate < 0 || o.Preallocate > maxPreallocated*o.SegmentSize:
		return invalid("Preallocate %d is negative or over %d times SegmentSize", o.Preallocate, maxPreallocated)
	case o.BufferSize != 0 && (o.BufferSize < format.MinRingSize || o.BufferSize > format.MaxRingSize):
		return invalid("BufferSize %d is not between 64 KiB and 4 GiB", o.BufferSize)
	case o.BufferSize != 0 && o.BufferPath == "":
		return invalid("BufferSize needs a BufferPath")
	case o.CacheSize > reader.MaxCacheSize:
		return invalid("CacheSize %d is over 64 GiB", o.CacheSize)
	case o.CommitDelay < 0:
		return invalid("CommitDelay %v is negative", o.CommitDelay)
	}
	return nil
}

func invalid(text string, args ...any) error {
	return fmt.Errorf("%w: %s", fs.ErrInvalid, fmt.Sprintf(text, args...))
}

func (o *Options) forWriter() writer.Config {
	return writer.Config{
		Applicant: store.Applicant{Owner: o.Owner, RefuseRollback: o.RefuseRollback},
		Method:    fileio.Method(o.Method), RequirePmem: o.RequirePmem, SegmentSize: o.SegmentSize,
		Preallocate: o.Preallocate, MaxRecordSize: o.MaxRecordSize, CommitDelay: o.CommitDelay,
		BufferSize: o.BufferSize, Wall: o.wallClock,
		Retention: writer.Retention{
			MaxSize: o.MaxSize, MaxDiskSize: o.MaxDiskSize, MaxAge: o.MaxAge,
			DropOldest: o.DropOldest, DropConsumed: o.DropConsumed,
		},
	}
}
