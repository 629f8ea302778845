package store

import (
	"os"

	"github.com/pmemkit/pmem/internal/invariant"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// Sync makes the loaded state durable, and must precede the first Update and any concurrent use. What was loaded
// may have come from the page cache alone, and Update is about to overwrite the other slot.
func (f *Control) Sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	replaced, err := Unshare(f.dir, f.file.Name(), f.dir.Join(format.NewControlName))
	if replaced && err == nil {
		defer f.file.Discard()
		err = f.open(os.O_RDWR)
	}
	if err != nil {
		return err
	}
	// Of two equal slots one is durable, and the sync of the other may have failed. The same bytes tear neither.
	if f.failed == nil && f.damage == nil && f.heads[0] == f.heads[1] && f.State().Version == format.Version {
		f.failed = writeSlot(f.file, 1-f.chosen, f.stored, 0)
	}
	return f.store(f.chosen, f.stored)
}

// Update durably replaces the state by what change makes of a shallow copy, in the current version. A failure is
// final, and leaves either state behind.
func (f *Control) Update(change func(*format.Control)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	state := *f.State()
	change(&state)
	state.Version = format.Version
	state.Generation++
	if !state.EndsInGap(state.Checkpoint) {
		state.Gap = format.Position{}
	}
	if state.Clean {
		state.Shutdowns = format.Shutdowns{}
	}
	invariant.Check(state.Consistent(), "a stored state can be read back")
	state.FitConsumers(state.Clean || state.Epoch != f.State().Epoch)
	slot := f.encodeToFit(&state)
	f.written.Store(nil)
	// One slot is durable before the other is touched, so a crash leaves one whole. Both end up
	// equal, so that later damage to either cannot bring an older state back.
	if err := f.store(1-f.chosen, slot); err != nil {
		return err
	}
	if err := f.store(f.chosen, slot); err != nil {
		return err
	}
	f.stored = slot
	f.state.Store(&state)
	f.written.Store((*[format.SlotHeadSize]byte)(slot))
	return nil
}

// encodeToFit gives up, on a full disk, what a log can do without.
func (f *Control) encodeToFit(state *format.Control) []byte {
	for vfs.IsFull(f.reserve(state.Room())) {
		if state.Lineage.Forget() {
			continue
		}
		if vfs.IsFull(f.reserve(len(state.Encode()))) {
			*state = state.WithoutRuns()
		}
		break
	}
	return state.Encode()
}

// Reserve claims the space that the slots need to hold state, which a sparse copy of a log lacks. A full disk
// harms nothing; any other error is final.
func (f *Control) Reserve(state *format.Control) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.reserve(state.Room())
}

func (f *Control) reserve(size int) error {
	const sector = 512
	whole := func(n int) int { return (n + sector - 1) &^ (sector - 1) }
	f.room = max(f.room, whole(len(f.stored)))
	if size <= f.room || f.State().Version < format.Version { // an older slot's count may lie past its length
		return f.failed
	}
	// Unlike fallocate, a write asks no file system for room where the blocks are already there.
	filler := make([]byte, whole(size)-f.room)
	for slot := 0; slot < 2 && f.failed == nil; slot++ {
		err := writeSlot(f.file, slot, filler, f.room)
		if vfs.IsFull(err) {
			return err
		}
		f.failed = err
	}
	f.room += len(filler)
	return f.failed
}

// writeSlot writes b into a slot, from the given byte of it on.
func writeSlot(file *vfs.File, slot int, b []byte, at int) error {
	for len(b) > 0 {
		n := min(len(b), format.SlotBlock-at%format.SlotBlock)
		if _, err := file.WriteAt(b[:n], format.SlotOffset(slot, at)); err != nil {
			return err
		}
		b, at = b[n:], at+n
	}
	return nil
}

func (f *Control) store(slot int, encoded []byte) error {
	if f.failed == nil {
		f.failed = writeSlot(f.file, slot, encoded, 0)
	}
	if f.failed == nil {
		f.failed = f.file.Datasync()
	}
	return f.failed
}

// Err returns the failure that ended updates, if there was one.
func (f *Control) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failed
}
