package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/jackc/pglogrepl"

	"github.com/pmemkit/pmem/walfile"
)

// writer gathers one timeline's WAL, and makes it durable in segments.
type writer struct {
	archive *archive
	noSync  bool          // flush syncs only whole segments
	durable pglogrepl.LSN // all that is ever reported to the server as flushed
	written position
	pending []byte // follows written

	// The open segment is in one of these.
	file       *walfile.File
	compressed *gzipFile
	earlier    int64 // how far an earlier connection had filled file
}

func (w *writer) received() pglogrepl.LSN { return w.written.lsn + pglogrepl.LSN(len(w.pending)) }

func (w *writer) add(data []byte) { w.pending = append(w.pending, data...) }

// flush stores all that is pending, with one write and one sync for each segment that it
// touches. After an error the writer is of no more use.
func (w *writer) flush() error {
	size := w.archive.segmentSize
	for rest := w.pending; len(rest) > 0; {
		offset := int64(w.written.lsn % size.bytes())
		n := min(int64(len(rest)), int64(size)-offset)
		if err := w.store(rest[:n], offset); err != nil {
			w.pending = nil
			// An open file's own errors have the name that it was made under, which is a hidden one.
			return ofStorage(fmt.Errorf("segment %s: %w", w.name(), err))
		}
		w.written.lsn, rest = w.written.lsn+pglogrepl.LSN(n), rest[n:]
		if !w.noSync || offset+n == int64(size) {
			w.durable = w.written.lsn
		}
	}
	w.pending = w.pending[:0]
	return nil
}

// sync makes durable what flush has left under noSync.
func (w *writer) sync() (err error) {
	switch {
	case w.durable == w.written.lsn:
	case w.compressed != nil:
		err = w.compressed.Sync()
	default:
		err = w.file.Sync()
	}
	if err != nil {
		return ofStorage(fmt.Errorf("segment %s: %w", w.name(), err))
	}
	w.durable = w.written.lsn
	return nil
}

func (w *writer) name() string { return w.archive.segmentSize.name(w.written) }

func (w *writer) store(data []byte, offset int64) error {
	if w.file == nil && w.compressed == nil {
		if err := w.begin(); err != nil {
			return err
		}
	}
	end := offset + int64(len(data))
	full := end == int64(w.archive.segmentSize)
	if err := w.write(data, offset, full || !w.noSync); err != nil {
		return err
	}
	if w.archive.gzipLevel != 0 && w.file != nil && end >= w.earlier {
		if err := w.compress(end); err != nil {
			return err
		}
	}
	if !full {
		return nil
	}
	name := w.name()
	if w.compressed != nil {
		name += gzipSuffix
	}
	// The bytes are durable before the name says that the segment is whole, and that name before
	// the next segment has one, so a crash leaves only the last one partial.
	if err := w.close(); err != nil {
		return err
	}
	return w.archive.finish(name)
}

// begin opens the segment. One that was begun before is written again from its start, which a
// gzip stream does not allow, so it is a plain file until the server has sent all that it held.
func (w *writer) begin() error {
	a, name := w.archive, w.name()
	gzipName := name + gzipSuffix + partialSuffix
	wal, flaw, err := a.gunzip(gzipName, int64(a.segmentSize))
	hasGzip := err == nil
	switch {
	case !hasGzip && !errors.Is(err, fs.ErrNotExist):
		return err
	case !hasGzip && a.gzipLevel != 0 && a.lacks(name+partialSuffix):
		w.compressed, err = a.beginGzip(name, bytes.NewReader(nil))
		return err
	case flaw != nil && !errors.Is(flaw, io.ErrUnexpectedEOF) && !errors.Is(flaw, io.EOF): // a kill leaves those
		if err := a.setAside(gzipName, flaw.Error()); err != nil {
			return err
		}
		wal = nil // damage spoils what is decompressed before it is noticed
	}
	if w.file, w.earlier, err = a.begin(name); err != nil || !hasGzip {
		return err
	}
	if err := w.write(wal, 0, true); err != nil {
		return err
	}
	w.earlier = max(w.earlier, int64(len(wal)))
	return a.remove(gzipName)
}

func (w *writer) write(data []byte, offset int64, sync bool) error {
	if w.compressed != nil {
		if _, err := w.compressed.Write(data); err != nil || !sync {
			return err
		}
		return w.compressed.Sync()
	}
	if err := w.checkSame(data, offset); err != nil {
		return err
	}
	if _, err := w.file.WriteAt(data, offset); err != nil || !sync {
		return err
	}
	return w.file.Sync()
}

// compress replaces the plain file, which has WAL up to end, with a compressed one.
func (w *writer) compress(end int64) error {
	compressed, err := w.archive.beginGzip(w.name(), io.NewSectionReader(w.file, 0, end))
	if err != nil {
		return err
	}
	err = w.close()
	w.compressed = compressed
	return errors.Join(err, w.archive.remove(w.name()+partialSuffix))
}

// checkSame refuses to write different WAL over what may be the last copy of some commits. A zero
// may be a byte that a crash lost, so it matches any.
func (w *writer) checkSame(data []byte, offset int64) error {
	if offset >= w.earlier {
		return nil
	}
	stored := make([]byte, min(int64(len(data)), w.earlier-offset))
	if _, err := w.file.ReadAt(stored, offset); err != nil {
		return err
	}
	for i, b := range stored {
		if b != 0 && b != data[i] {
			return fmt.Errorf("the server's WAL differs from ours at %s, as if it had been restored from an older copy; "+
				"to give up ours, move the .partial file away", w.written.lsn+pglogrepl.LSN(i))
		}
	}
	return nil
}

// close leaves an unfinished segment under its .partial name.
func (w *writer) close() (err error) {
	if w.file != nil {
		err = w.file.Close()
	} else if w.compressed != nil {
		err = w.compressed.Close()
	}
	w.file, w.compressed = nil, nil
	return err
}
