package pool

import (
	"os"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// span is the segments from first to last, inclusive.
type span struct{ first, last uint64 }

// retire takes segments that have left the range, for sweep to dispose of. So nobody who holds a
// lock waits for a deletion. What is never removed is garbage for the next Open.
func (p *pool) retire(first, last uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if first <= last {
		p.retired = append(p.retired, span{first, last})
	}
}

// sweep returns once no retired segment is left.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.awaitIdle(); len(p.retired) > 0; p.awaitIdle() {
		p.disposeOfFirst(0)
	}
}

// vacate disposes of a retired segment whose number is being given out again, as after TruncateBack.
// That is always the first of its span.
func (p *pool) vacate(sequence uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.disposed == sequence {
		p.changed.Wait()
	}
	if at := slices.IndexFunc(p.retired, func(s span) bool { return s.first == sequence }); at >= 0 {
		p.takeFirst(at)
		for p.closing {
			p.changed.Wait()
		}
		p.mu.Unlock()
		defer p.mu.Lock()
		p.dispose(sequence)
	}
}

// awaitIdle also waits for closing, as a file that is still mapped can be neither renamed nor removed everywhere.
func (p *pool) awaitIdle() {
	for p.closing || p.disposed != 0 {
		p.changed.Wait()
	}
}

// takeFirst takes the first segment out of a retired span.
func (p *pool) takeFirst(at int) (sequence uint64) {
	s := &p.retired[at]
	sequence = s.first
	s.first++
	if s.first > s.last {
		p.retired = slices.Delete(p.retired, at, at+1)
	}
	return sequence
}

func (p *pool) disposeOfFirst(at int) {
	sequence := p.takeFirst(at)
	p.disposed = sequence
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		p.disposed = 0
		p.changed.Broadcast()
	}()
	p.dispose(sequence)
}

func (p *pool) dispose(sequence uint64) {
	switch path, open := p.catalog.Path(sequence), p.takeMapped(sequence); {
	case p.reserve.isShort():
		p.repay(path, open)
	case !p.starved.Load() && p.catalog.Pinned(path):
		p.unlink(path, open, false)
	case !p.keep(path, open):
		p.discard(path, open)
	}
}

// repay gives a segment's space to the reserve.
func (p *pool) repay(path string, open *handle) {
	if open != nil {
		_ = open.Close() // its contents no longer matter
	}
	if p.control.CheckOwn() != nil {
		return
	}
	if p.catalog.Pinned(path) || !p.mayKeep(path) || !p.reserve.absorb(path) {
		p.discard(path, nil)
	}
	p.reserve.refill()
}

// keep makes a segment a free file, if there is a place for one.
func (p *pool) keep(path string, open *handle) bool {
	limit := p.freeLimit()
	size, ok := p.recyclable(path)
	if size < p.config.Size {
		limit = p.config.Preallocate // which need not be a whole number of segments
	}
	crowded := p.freeBytes()+size > limit
	if crowded && size == p.config.Size {
		p.mu.Lock()
		p.demand.deleted = true
		p.mu.Unlock()
	}
	if !ok || crowded || isSymlink(path) || p.control.CheckOwn() != nil || !p.mayKeep(path) {
		return false
	}
	// TruncateBack gives out sequence numbers again, so a free file cannot keep its name.
	freePath := p.newFreePath()
	if p.dir.Rename(path, freePath) != nil {
		return false
	}
	p.addFree(freeFile{freePath, size, open})
	return true
}

// isSymlink reports whether path stands for a file that was moved elsewhere, and so has another name.
func isSymlink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&os.ModeSymlink != 0
}

// discard gives a file's blocks back even if a reader has it open.
func (p *pool) discard(path string, open *handle) { p.unlink(path, open, true) }

func (p *pool) unlink(path string, open *handle, empty bool) {
	if open != nil {
		_ = open.Close() // its contents no longer matter
	}
	if p.control.CheckOwn() != nil {
		return
	}
	var file *vfs.File
	if empty {
		file, _ = p.dir.Open(path, os.O_WRONLY, 0)
	}
	_ = p.remove(path)
	if file == nil {
		return
	}
	// A file that still has a name, through a link of either kind, is someone else's.
	if info, err := file.Stat(); err == nil && vfs.Identify(info).Links == 0 {
		_ = file.Truncate(0)
	}
	_ = file.Close()
}
