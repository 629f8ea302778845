package fileio

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	minBlock   = 4096
	maxStaging = 4 << 20
	// lookahead is how much a sequential writer reads when it needs the rest of a block.
	lookahead = 256 << 10
)

// blockIO turns reads and writes of any range into the whole, aligned blocks
// that direct I/O demands. Its caller serialises writes; reads need no lock.
//
//	0                                  whole    size
//	| block | block |    ...    | block | ragged |
//
// A direct write cannot cover the ragged end without growing the file, so those
// bytes go through the page cache, on a descriptor that only such files have, and those that grow.
type blockIO struct {
	file   *vfs.File
	ragged *vfs.File
	block  int64
	whole  int64

	flushes bool // each write to file is followed by fdatasync, in place of O_DSYNC

	staging   []byte
	window    []byte // a copy of the file's blocks from windowOff on
	windowOff int64
	lastEnd   int64 // where a sequential write would begin

	readBuffers sync.Pool // of *[]byte
}

func newBlockIO(file *vfs.File, size int64) (*blockIO, error) {
	align, err := file.DirectAlign()
	if err != nil {
		return nil, err
	}
	if bits.OnesCount(uint(align)) != 1 {
		return nil, fmt.Errorf("an alignment of %d bytes: %w", align, errors.ErrUnsupported)
	}
	b := &blockIO{file: file, block: max(int64(align), minBlock)}
	if b.whole = alignDown(size, b.block); b.whole == 0 {
		return b, nil
	}
	// Some file systems take the flag and then refuse the I/O.
	if _, err := file.ReadAt(b.grow(&b.staging, b.block), 0); unsupported(err) {
		return nil, err
	}
	return b, nil
}

// gather hands out the bytes of several slices in order.
type gather struct {
	bufs [][]byte
	used int // of bufs[0]
}

func (g *gather) fill(dst []byte) {
	for len(dst) > 0 {
		n := copy(dst, g.bufs[0][g.used:])
		dst = dst[n:]
		if g.used += n; g.used == len(g.bufs[0]) {
			g.bufs, g.used = g.bufs[1:], 0
		}
	}
}

// write stores bufs in [off, end). The rest of the last block is kept if
// keepRest is set, and zeroed otherwise.
func (b *blockIO) write(bufs [][]byte, off, end int64, keepRest bool) error {
	src := gather{bufs: bufs}
	sequential := off == b.lastEnd
	b.lastEnd = end
	if keepRest && !sequential {
		// Only appends trust the window, which limits the harm of a second writer.
		b.window = b.window[:0]
	}
	for off < min(end, b.whole) {
		stop := min(end, b.whole, alignDown(off, b.block)+max(maxStaging, b.block))
		if err := b.writeBlocks(&src, off, stop, keepRest, sequential); err != nil {
			return err
		}
		off = stop
	}
	if off == end {
		return nil
	}
	buf := b.grow(&b.staging, end-off)
	src.fill(buf)
	_, err := b.ragged.WriteAt(buf, off)
	return err
}

func (b *blockIO) writeBlocks(src *gather, off, end int64, keepRest, sequential bool) error {
	start, stop := alignDown(off, b.block), alignUp(end, b.block)
	buf := b.grow(&b.staging, stop-start)
	src.fill(buf[off-start : end-start])
	return b.complete(buf, off, end, keepRest, sequential)
}

func (b *blockIO) takesInPlace(buf []byte, off int64) bool {
	n := alignUp(int64(len(buf)), b.block)
	return b.block == minBlock && gapToAlignment(buf, b.block) == 0 && n <= int64(cap(buf)) && alignDown(off, b.block)+n <= b.whole
}

func (b *blockIO) writeInPlace(buf []byte, off int64) error {
	b.lastEnd = alignDown(off, b.block) + int64(len(buf))
	return b.complete(buf[:alignUp(int64(len(buf)), b.block)], off, b.lastEnd, false, false)
}

// complete writes the whole blocks in buf, of which it first fills what is outside [off, end).
func (b *blockIO) complete(buf []byte, off, end int64, keepRest, sequential bool) error {
	start, stop := alignDown(off, b.block), alignUp(end, b.block)
	if start < off {
		if err := b.fetch(buf[:off-start], start, sequential && keepRest); err != nil {
			return err
		}
	}
	if rest := buf[end-start:]; !keepRest {
		clear(rest)
	} else if len(rest) > 0 {
		if err := b.fetch(rest, end, sequential); err != nil {
			return err
		}
	}
	if _, err := b.file.WriteAt(buf, start); err != nil {
		return err
	}
	b.remember(buf, start, end < stop)
	if b.flushes {
		return b.file.Datasync()
	}
	return nil
}

// fetch fills dst with the file's bytes at off, which lie within one block.
func (b *blockIO) fetch(dst []byte, off int64, readAhead bool) error {
	if !b.inWindow(off) {
		b.windowOff = alignDown(off, b.block)
		n := b.block
		if readAhead {
			n = min(max(lookahead, n), b.whole-b.windowOff)
		}
		if _, err := b.file.ReadAt(b.grow(&b.window, n), b.windowOff); err != nil {
			b.window = b.window[:0]
			return err
		}
	}
	copy(dst, b.window[off-b.windowOff:])
	return nil
}

// remember keeps the window true after blocks were written at start, and moves
// it to the last of them if the next append will need that one.
func (b *blockIO) remember(blocks []byte, start int64, partial bool) {
	stop := start + int64(len(blocks))
	if last := stop - b.block; partial && !b.inWindow(last) {
		b.windowOff = last
		b.grow(&b.window, b.block)
	}
	if from := max(start, b.windowOff); from < stop && b.inWindow(from) {
		copy(b.window[from-b.windowOff:], blocks[from-start:])
	}
}

func (b *blockIO) inWindow(off int64) bool {
	return off >= b.windowOff && off < b.windowOff+int64(len(b.window))
}

// grow makes *buf an aligned buffer of n bytes, with any contents, and returns it.
func (b *blockIO) grow(buf *[]byte, n int64) []byte {
	if int64(cap(*buf)) < n {
		*buf = alignedBuffer(max(b.block, 1<<bits.Len64(uint64(n-1))), b.block)
	}
	*buf = (*buf)[:n]
	return *buf
}

// read fills p, which lies within the file.
func (b *blockIO) read(p []byte, off int64) (int, error) {
	scratch, ok := b.readBuffers.Get().(*[]byte)
	if !ok {
		scratch = new([]byte)
	}
	defer b.readBuffers.Put(scratch)

	done, end := 0, off+int64(len(p))
	for off < min(end, b.whole) {
		start := alignDown(off, b.block)
		buf := b.grow(scratch, min(alignUp(end, b.block), b.whole, start+max(maxStaging, b.block))-start)
		if _, err := b.file.ReadAt(buf, start); err != nil {
			return done, err
		}
		n := copy(p[done:], buf[off-start:])
		done += n
		off += int64(n)
	}
	if off == end {
		return done, nil
	}
	n, err := b.ragged.ReadAt(p[done:], off)
	return done + n, err
}
