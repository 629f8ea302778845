package pool

import (
	"context"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// BeginPurge has each segment that is disposed of erased or deleted, until end is called.
func (m *Manager) BeginPurge() (end func()) {
	m.pool.purges.Add(1)
	return func() { m.pool.purges.Add(-1) }
}

// AwaitSpare waits for the segment that is being prepared, if one is.
func (m *Manager) AwaitSpare(ctx context.Context) error {
	if p := m.spare.Load(); p != nil {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
	return harmless(ctx.Err())
}

// EraseIdle erases the free files and the reserve, which keep their space. Call it with no lock held.
func (m *Manager) EraseIdle(ctx context.Context) error { return m.pool.eraseIdle(ctx) }

// EraseSealed erases the dead spans of a sealed segment. No truncation may run meanwhile.
func (m *Manager) EraseSealed(ctx context.Context, sequence uint64, dead []vfs.Span) error {
	// Readers may stay with a file that is replaced: only a cut changes the new one, and that begins an epoch.
	replaced, err := m.pool.erase(ctx, m.catalog.Path(sequence), dead)
	if replaced {
		m.closeReplaced(sequence)
	}
	return err
}

func (m *Manager) closeReplaced(sequence uint64) {
	if h := m.pool.takeMapped(sequence); h != nil {
		_ = h.Close() // all that was written is durable
	}
	m.catalog.CloseIdle()
}

// DropSpare retires the segment after the tail, if there is one. The next commit starts on another, if that is due.
func (t *Tail) DropSpare() error {
	m, tail := t.manager, t.Encoder.Next.Segment
	if err := m.stopPreparing(); err != nil {
		return err
	}
	if t.file != nil {
		t.Publisher.prepareAt = t.file.header.Size / 2
	}
	last := m.control.State().LastSegment
	if last <= tail {
		return nil
	}
	if err := m.control.Update(func(state *format.Control) { state.LastSegment = tail }); err != nil {
		return err
	}
	m.pool.retire(tail+1, last)
	return nil
}

// Erase erases the tail's dead spans, and a piece that lies after the log's end. It reports whether no more follows that.
func (t *Tail) Erase(ctx context.Context, dead []vfs.Span, piece vfs.Span) (done bool, err error) {
	m, end := t.manager, t.Encoder.Next
	if err := m.flusher.Flush(end); err != nil {
		return false, err
	}
	if err := t.Check(); err != nil {
		return false, err
	}
	path := m.catalog.Path(end.Segment)
	info, err := m.pool.dir.Stat(path)
	if err != nil {
		return false, harmless(err)
	}
	if m.pool.isShared(path) { // so that it is copied only once
		piece.End = max(piece.End, info.Size())
	}
	watched := m.tail.Swap(nil)
	replaced, err := m.pool.erase(ctx, path, append(dead, piece))
	if !replaced {
		m.tail.Store(watched)
	}
	if t.file != nil {
		t.file.ForgetBlocks() // or direct I/O would write the old bytes back, as a block prefix
	}
	if replaced && err == nil {
		err = t.moveToCopy()
	}
	return piece.End >= info.Size(), err
}

// moveToCopy follows the replacing of the tail's file. Only a new epoch makes readers in other processes open it again.
func (t *Tail) moveToCopy() error {
	end, backup := t.Encoder.Next, t.manager.control.State().Backup
	defer t.manager.closeReplaced(end.Segment)
	return t.newEpoch(func(state *format.Control) {
		state.Checkpoint, state.LastSegment, state.Backup = end, end.Segment, backup
	})
}

// RemoveStrays removes the files that a failure or a crash has left outside the range and the pool.
// No truncation may run meanwhile.
func (t *Tail) RemoveStrays(ctx context.Context) (err error) {
	m := t.manager
	if err := m.AwaitSpare(ctx); err != nil {
		return err
	}
	m.pool.sweep()
	m.pool.resize(func() { err = m.pool.removeStrays(m.control.State()) })
	return harmless(err)
}
