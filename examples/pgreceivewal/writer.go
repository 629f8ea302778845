package main

import (
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/pmemkit/pmem/walfile"
)

// writer gathers one timeline's WAL, and makes it durable in segments.
type writer struct {
	archive *archive
	durable position // only this is ever reported to the server
	pending []byte   // follows durable
	file    *walfile.File
	earlier int64 // how far an earlier connection had filled file
}

func (w *writer) received() pglogrepl.LSN { return w.durable.lsn + pglogrepl.LSN(len(w.pending)) }

func (w *writer) add(data []byte) { w.pending = append(w.pending, data...) }

// flush makes all that is pending durable, with one write and one sync for each segment that it
// touches. After an error the writer is of no more use.
func (w *writer) flush() error {
	size := w.archive.segmentSize
	for rest := w.pending; len(rest) > 0; {
		offset := int64(w.durable.lsn % size.bytes())
		n := min(int64(len(rest)), int64(size)-offset)
		if err := w.store(rest[:n], offset); err != nil {
			w.pending = nil
			// An open file's own errors have the name that it was made under, which is the spare's.
			return ofStorage(fmt.Errorf("segment %s: %w", size.name(w.durable), err))
		}
		w.durable.lsn, rest = w.durable.lsn+pglogrepl.LSN(n), rest[n:]
	}
	w.pending = w.pending[:0]
	return nil
}

func (w *writer) store(data []byte, offset int64) (err error) {
	size := w.archive.segmentSize
	if w.file == nil {
		if w.file, w.earlier, err = w.archive.begin(size.name(w.durable)); err != nil {
			return err
		}
	}
	if err := w.checkSame(data, offset); err != nil {
		return err
	}
	if _, err := w.file.WriteAt(data, offset); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil || offset+int64(len(data)) < int64(size) {
		return err
	}
	// The bytes are durable before the name says that the segment is whole, and that name before
	// the next segment has one, so a crash leaves only the last one partial.
	if err := w.close(); err != nil {
		return err
	}
	return w.archive.finish(size.name(w.durable))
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
				"to give up ours, move the .partial file away", w.durable.lsn+pglogrepl.LSN(i))
		}
	}
	return nil
}

// close leaves an unfinished segment as NAME.partial.
func (w *writer) close() error {
	if w.file == nil {
		return nil
	}
	file := w.file
	w.file = nil
	return file.Close()
}
