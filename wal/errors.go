package wal

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/writer"
)

// Test for these with errors.Is.
var (
	// ErrNotFound means that the log has no durable record with that index.
	ErrNotFound = segment.ErrNotFound
	// ErrTruncated means that TruncateBack or Reset cut the log below an iterator's position,
	// or that a read-only Log had counted a record whose commit turns out to have failed.
	ErrTruncated = reader.ErrTruncated
	// ErrCorrupt means that stored bytes are damaged. The error is a *CorruptionError.
	ErrCorrupt = format.ErrCorrupt
	// ErrGap means that no record has that index, because of Skip or Salvage. The error is a *GapError.
	ErrGap = errors.New("index is in a gap")
	// ErrLocked means that the log has another writer.
	ErrLocked = store.ErrLocked
	// ErrClosed means that the Log is closed. It matches fs.ErrClosed too.
	ErrClosed = store.ErrClosed
	// ErrReadOnly means that the Log was opened with ReadOnly.
	ErrReadOnly = errors.New("log is open read-only")
	// ErrTooLarge means that a record, a call or the meta can never fit. The log goes on.
	ErrTooLarge = writer.ErrTooLarge
	// ErrFull means that MaxSize or MaxDiskSize is reached or the disk is full, in which case the error matches
	// ENOSPC too. Nothing was appended, and the log goes on.
	ErrFull = writer.ErrFull
	// ErrFailed means that a write or sync failed, and wraps the cause. The call may or may not
	// have taken effect. The Log takes no more changes; Close it and Open it again.
	ErrFailed = store.ErrFailed
	// ErrReplaced means that the log's path no longer names its files: someone has deleted, moved or
	// replaced them. From a writer it matches ErrFailed too. The Log is of no more use; Close it.
	ErrReplaced = store.ErrReplaced
	// ErrOwner means that the log is another owner's, whom the text names. Nothing was changed.
	ErrOwner = store.ErrOwner
	// ErrRolledBack means that the log may lack what it once acknowledged, and that its user cannot go on without
	// that. Nothing was changed.
	ErrRolledBack = store.ErrRolledBack
	// ErrUnconsumed means that TruncateFront would pass a consumer, whom the text names. Nothing was changed.
	ErrUnconsumed = writer.ErrUnconsumed
	// ErrKey means that a key is missing or wrong. Nothing was changed.
	ErrKey = pack.ErrKey
	// ErrVersion means that the log was written by a newer release, in a newer format.
	ErrVersion = format.ErrVersion
)

// CorruptionError is the place of damage. It matches ErrCorrupt.
type CorruptionError struct {
	Path   string
	Offset int64
	// Index is that of the first record affected, or 0 if that is not known.
	Index uint64
	// Reason says what is wrong there.
	Reason string
	// Next is the index after the damage, where reading can go on, or 0 if that is not known.
	Next uint64

	cause error // of a read that failed
}

func (e *CorruptionError) Error() string {
	what := "the log"
	if e.Index != 0 {
		what = fmt.Sprintf("record %d", e.Index)
	}
	dir := filepath.Dir(e.Path)
	return fmt.Sprintf("wal: %s is damaged (%s in %s at offset %d); `pmemwal verify %s` shows the extent, "+
		"and `pmemwal salvage %s` what can be kept",
		what, e.Reason, e.Path, e.Offset, dir, dir)
}

func (e *CorruptionError) Unwrap() error { return ErrCorrupt }

// Is matches EIO too, if the medium could not read the place.
func (e *CorruptionError) Is(target error) bool { return errors.Is(e.cause, target) }

// GapError is the indexes from First up to but not including Next, which have no records. It matches ErrGap.
type GapError struct{ First, Next uint64 }

func (e *GapError) Error() string {
	return fmt.Sprintf("wal: indexes %d to %d are a gap, and have no records", e.First, e.Next-1)
}

func (e *GapError) Unwrap() error { return ErrGap }

func corruption(d *format.Damage) *CorruptionError {
	return &CorruptionError{Path: d.Path, Offset: d.Offset, Index: d.Index, Reason: d.Reason, Next: d.Next,
		cause: d.Cause}
}

// advised is a CorruptionError that calls for other advice.
type advised struct {
	*CorruptionError
	dir, advice string
}

func (e advised) Error() string {
	return fmt.Sprintf("wal: %s: %s (%s); %s by `pmemwal salvage %s --apply`", e.dir, e.Reason, e.Path, e.advice, e.dir)
}

func (e advised) Unwrap() error { return e.CorruptionError }

// wrap puts an error in the form that callers get.
func (s *site) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	var gap *segment.Gap
	if errors.As(err, &gap) {
		return &GapError{gap.First, gap.Next}
	}
	var damage *format.Damage
	if errors.As(err, &damage) && !errors.Is(err, ErrFailed) {
		switch {
		case damage.Path == format.ControlName: // the codec does not know the directory
			placed := corruption(damage)
			placed.Path = filepath.Join(s.name, damage.Path)
			return placed
		case damage.Buffer:
			return advised{corruption(damage), s.name, "bring it back, or go on without its records"}
		case damage.Shutdown:
			return advised{corruption(damage), s.name,
				"acknowledged records may be lost, so restore the log from a replica, or accept what is left"}
		}
		return corruption(damage)
	}
	return fmt.Errorf("wal: %s %s: %w", op, s.name, err)
}

// wrapUnlessDone is wrap that leaves the error of ctx as it is.
func (s *site) wrapUnlessDone(ctx context.Context, op string, err error) error {
	if errors.Is(err, ctx.Err()) {
		return err
	}
	return s.wrap(op, err)
}
