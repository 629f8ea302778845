package pool

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// freeFile waits to be recycled.
type freeFile struct {
	path string
	size int64
	open *handle // nil unless it stayed mapped
}

func (p *pool) newFreePath() string { return p.dir.Join(p.log.FreeName(p.freed.Add(1))) }

func (p *pool) addFree(f freeFile) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The next to be used comes last: one of the largest, and mapped if any is.
	at, _ := slices.BinarySearchFunc(p.free, f, func(other, f freeFile) int {
		if other.size == f.size && f.open != nil {
			return -1
		}
		return cmp.Compare(other.size, f.size)
	})
	p.free, p.freeSize = slices.Insert(p.free, at, f), p.freeSize+f.size
}

// takeFree takes the next free file, if it has the given size.
func (p *pool) takeFree(size int64) (f freeFile, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demand.made++
	last := len(p.free) - 1
	if last < 0 || p.free[last].size != size {
		// On pmem a new file fills several times more slowly than a mapped one.
		if size == p.config.Size && p.config.File.Method == fileio.PmemDrain {
			p.demand.noteMiss()
		}
		return f, false
	}
	f = p.free[last]
	p.free, p.freeSize = slices.Delete(p.free, last, last+1), p.freeSize-size
	return f, true
}

// nextFreeSize returns the size of the next free file, or 0.
func (p *pool) nextFreeSize() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		return 0
	}
	return p.free[len(p.free)-1].size
}

func (p *pool) freeBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.freeSize
}

// freeLimit returns how many bytes of free files a log that is in use may keep.
func (p *pool) freeLimit() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	files := p.demand.freeFiles()
	if p.starved.Load() {
		files = minFree
	}
	return int64(files)*p.config.Size + p.config.Preallocate
}

// noteTruncation records that freed of the range's held segments have left it.
func (p *pool) noteTruncation(freed, held uint64) {
	if freed == 0 {
		return
	}
	p.mu.Lock()
	p.demand.noteTruncation(int(freed))
	p.mu.Unlock()
	// A segment is freed about as many segments after it was sealed.
	p.claim(2 * int(held))
}

// claim sets how many files the pool may keep mapped beyond minMapped and the preallocated ones.
func (p *pool) claim(files int) {
	if p.config.File.Method != fileio.PmemDrain {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	files += int(p.config.Preallocate / p.config.Size)
	if p.closed {
		files = 0
	}
	p.claimed = claimMappings(p.claimed, files)
}

// spareMappings returns how many more files may stay mapped. The caller holds mu.
func (p *pool) spareMappings() int {
	spare := minMapped + p.claimed - len(p.mapped)
	for _, f := range p.free {
		if f.open != nil {
			spare--
		}
	}
	return spare
}

// resize runs change, which makes or deletes free files, once no other is running.
func (p *pool) resize(change func()) {
	p.mu.Lock()
	for p.resizing {
		p.changed.Wait()
	}
	p.resizing = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.resizing = false
		p.changed.Broadcast()
	}()
	change()
}

// trim returns once no more than limit bytes of free files are left, counting those that another call has begun to
// delete.
func (p *pool) trim(limit int64) {
	p.resize(func() {
		var kept, surplus []freeFile
		p.mu.Lock()
		p.freeSize = 0
		for _, f := range slices.Backward(p.free) {
			if p.freeSize+f.size <= limit {
				kept, p.freeSize = append(kept, f), p.freeSize+f.size
			} else {
				surplus = append(surplus, f)
			}
		}
		slices.Reverse(kept)
		p.free = kept
		p.mu.Unlock()
		for _, f := range surplus {
			p.discard(f.path, f.open)
		}
	})
}

// trimUnused ends a period in which the log was in use.
func (p *pool) trimUnused() {
	p.mu.Lock()
	files := p.demand.endPeriod()
	p.mu.Unlock()
	p.trim(int64(files)*p.config.Size + p.config.Preallocate)
}

// forgetDemand unmaps the sealed segments that only a busy log keeps mapped.
func (p *pool) forgetDemand() {
	p.claim(0)
	p.resize(func() {
		var surplus []*handle
		p.mu.Lock()
		p.demand = demand{}
		sequences := slices.Sorted(maps.Keys(p.mapped))
		for _, sequence := range sequences[:min(len(sequences), max(0, -p.spareMappings()))] {
			surplus = append(surplus, p.mapped[sequence])
			delete(p.mapped, sequence)
		}
		p.mu.Unlock()
		for _, h := range surplus {
			_ = h.Close() // all that was written is durable
		}
	})
}

// adoptFree takes over the free files that an earlier Log left, up to limit bytes, and deletes the rest.
func (p *pool) adoptFree(limit int64) error {
	names, err := p.dir.ReadDir(p.dir.Path())
	if err != nil {
		return err
	}
	for _, name := range names {
		n, ours := p.log.FreeNumber(name)
		if !ours {
			continue
		}
		p.freed.Store(max(p.freed.Load(), n))
		path := p.dir.Join(name)
		size, ok := p.recyclable(path)
		wanted := ok && !isSymlink(path) && p.freeBytes()+size <= limit
		// Its maker may have died before its size was durable, and a write under O_DSYNC covers only its own bytes.
		if !wanted || store.Confirm(p.dir, path, os.O_RDWR) != nil || p.readyFree(path, size) != nil {
			p.unlink(path, nil, false)
		}
	}
	return nil
}

// fill makes free files until there are want bytes of them. If it fails, it leaves no more than there were.
func (p *pool) fill(want int64) (err error) {
	before, fill := p.freeBytes(), leaveUnwritten
	if p.zeroes() {
		fill = zeroAll
	}
	p.resize(func() {
		for missing := want - p.freeBytes(); missing > 0 && err == nil && !p.isClosed(); missing -= p.config.Size {
			if err = p.control.CheckOwn(); err != nil {
				return
			}
			path, size := p.newFreePath(), max(format.MinSegmentSize, min(missing, p.config.Size))
			if err = p.create(context.Background(), path, order{size: size, fill: fill}, missing); err == nil {
				err = p.readyFree(path, size)
			}
			if err != nil {
				p.discard(path, nil)
			}
		}
	})
	if err != nil {
		p.trim(before)
	}
	return err
}

// readyFree adds a file to the pool with all its blocks, and with its mapping populated if it may keep one.
func (p *pool) readyFree(path string, size int64) error {
	h, err := p.open(path, 0)
	if err != nil {
		return err
	}
	if _, err = h.populateTo(size); err != nil {
		_ = h.Close() // nothing was written
		return err
	}
	p.mu.Lock()
	stays := h.Mapping() != nil && p.spareMappings() > 0
	p.mu.Unlock()
	if !stays {
		err, h = h.Close(), nil
	}
	if err == nil {
		p.addFree(freeFile{path, size, h})
	}
	return err
}

func (p *pool) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}
