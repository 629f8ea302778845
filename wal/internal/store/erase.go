package store

import (
	"bytes"
	"context"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// zeros is never written.
var zeros [64 * vfs.ReadPage]byte

// Zero calls write with zeros for each run of pages in span that holds anything else, or cannot be read. It passes
// over the others, so a file's holes stay holes.
func Zero(ctx context.Context, span vfs.Span, read vfs.ReadFunc, write func(p []byte, offset int64) error) error {
	buf := make([]byte, max(0, min(span.End-span.Start, int64(len(zeros)))))
	for at := span.Start; at < span.End; {
		if err := ctx.Err(); err != nil {
			return err
		}
		piece := buf[:min(span.End-at, int64(len(zeros))-at%vfs.ReadPage)]
		n, err := read.UpToBadPage(piece, at)
		if err != nil && !vfs.IsUnreadable(err) {
			return err
		}
		if err := zeroRuns(piece[:n], at, write); err != nil {
			return err
		}
		at += int64(n)
		if n == len(piece) {
			continue
		}
		if err == nil {
			return nil // the file has ended
		}
		badPage := zeros[:min(span.End-at, restOfPage(at))]
		if err := write(badPage, at); err != nil {
			return err
		}
		at += int64(len(badPage))
	}
	return nil
}

func restOfPage(offset int64) int64 { return vfs.ReadPage - offset%vfs.ReadPage }

// zeroRuns is Zero for bytes that have been read from offset.
func zeroRuns(p []byte, offset int64, write func(p []byte, offset int64) error) error {
	var run int64 // how many bytes before offset are to be written
	for len(p) > 0 || run > 0 {
		n := min(int64(len(p)), restOfPage(offset))
		if !bytes.Equal(p[:n], zeros[:n]) {
			run += n
		} else if run > 0 {
			if err := write(zeros[:run], offset-run); err != nil {
				return err
			}
			run = 0
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

// Erase durably zeroes spans of a file.
func Erase(ctx context.Context, file *vfs.File, spans []vfs.Span) error {
	// A sync that failed can leave zeros in the page cache alone, and they would be passed over.
	dropSpans(file, spans)
	defer dropSpans(file, spans)
	for _, span := range spans {
		err := Zero(ctx, span, file.ReadAt, func(p []byte, offset int64) error {
			_, err := file.WriteAt(p, offset)
			return err
		})
		if err != nil {
			return err
		}
	}
	// Even if nothing was written: an earlier attempt may have ended before its sync.
	err := file.Datasync()
	if err != nil {
		_ = file.DropCache(0, 0) // the kernel's units may be larger than the spans
	}
	return err
}

func dropSpans(file *vfs.File, spans []vfs.Span) {
	for _, span := range spans {
		start := span.Start - span.Start%vfs.ReadPage
		_ = file.DropCache(start, span.End+restOfPage(span.End)-start) // only a hint
	}
}

// EraseOld durably zeroes what longer states have left in the slots. An Update must have made them equal.
// A failure is final.
func (f *Control) EraseOld() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var spans []vfs.Span
	for at := len(f.stored); at < format.MaxSlotSize; {
		n := format.SlotBlock - at%format.SlotBlock
		for slot := range 2 {
			start := format.SlotOffset(slot, at)
			spans = append(spans, vfs.Span{Start: start, End: start + int64(n)})
		}
		at += n
	}
	if f.failed == nil {
		f.failed = Erase(context.Background(), f.file, spans)
	}
	return f.failed
}
