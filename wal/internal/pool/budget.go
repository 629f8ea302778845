package pool

import (
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// ErrCapped reports that the log's files may take no more room. Like a full disk, it matches vfs.IsFull.
var ErrCapped error = cappedError{}

type cappedError struct{}

func (cappedError) Error() string { return "its files have reached MaxDiskSize" }
func (cappedError) Unwrap() error { return syscall.EDQUOT }

// budget counts the bytes of a capped log's segments and free files, from before each is made until it is gone.
type budget struct {
	limit int64 // 0 is none
	used  atomic.Int64
}

func (b *budget) take(size int64) error {
	for b.limit > 0 {
		used := b.used.Load()
		if used+size > b.limit {
			return ErrCapped
		}
		if b.used.CompareAndSwap(used, used+size) {
			break
		}
	}
	return nil
}

// CountFiles must precede any other call if there is a Budget.
func (r *Range) CountFiles() error {
	p := r.pool
	names, err := p.dir.ReadDir(p.dir.Path())
	for _, name := range names {
		_, isSegment := p.log.Sequence(name)
		_, isReserve := format.ReserveNumber(name)
		if isSegment || isReserve || p.log.IsFree(name) {
			p.budget.used.Add(p.charge(p.dir.Join(name)))
		}
	}
	return err
}

// charge returns what the file at path counts for.
func (p *pool) charge(path string) int64 {
	if p.budget.limit == 0 {
		return 0
	}
	info, err := p.dir.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// remove removes a file, and gives its share of the budget back.
func (p *pool) remove(path string) error {
	size := p.charge(path)
	err := p.dir.Remove(path)
	if err == nil {
		p.budget.used.Add(-size)
	}
	return err
}

// CheckBudget fails if the files take more than the budget, as they can if that has been lowered.
func (r *Range) CheckBudget() error {
	b := &r.pool.budget
	if b.limit == 0 || b.used.Load() <= b.limit {
		return nil
	}
	r.pool.sweep()
	r.pool.trim(0)
	return r.classify(b.take(0))
}

// outsized reports whether a segment would be larger than an ordinary one, and take much of the budget.
func (p *pool) outsized(size int64) bool {
	return p.budget.limit > 0 && size > max(p.budget.limit/5, p.config.Size)
}

// LastStart returns the offset after which no batch starts in a segment of the given size. An outsized one ends with
// the batch that it was made for: a small record after that would keep much of the budget from being given back.
func (r *Range) LastStart(size int64) int64 {
	if r.pool.outsized(size) {
		return size / 2
	}
	return size
}

// roomy returns the least size of a new segment for a batch of size bytes. Under a budget, one that would leave much of
// an ordinary segment empty gets room for several like it, or for the small ones between them.
func (r *Range) roomy(size int64) int64 {
	if limit := r.pool.budget.limit; limit > 0 && size > r.pool.config.Size/4 && !r.pool.outsized(size) {
		size = min(4*size, max(limit/8/size*size, size+size/8), format.MaxBatchSize+format.HeaderSize)
	}
	return format.SegmentSizeFor(size)
}
