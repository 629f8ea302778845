// Package control loads and stores a log's control file, and keeps the locks and the published end by
// which one writer and any number of readers share a log.
package control

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// ErrReplaced reports that a log's path no longer names its files.
var ErrReplaced = errors.New("log's files were deleted, moved or replaced")

// Replaced returns the ErrReplaced that names a path.
func Replaced(path string) error {
	return fmt.Errorf("%w: %s is no longer the one that was opened", ErrReplaced, path)
}

// File is an open control file. It is safe for concurrent use.
type File struct {
	dir   *vfs.Dir
	name  vfs.Name
	file  *vfs.File
	state atomic.Pointer[format.Control]
	// written is how both slots begin, from the end of one Update to the start of the next.
	written atomic.Pointer[[format.SlotHeadSize]byte]

	mu       sync.Mutex
	chosen   int // the slot that state came from
	heads    [2][format.SlotHeadSize]byte
	damage   *format.Damage // of the slot that was not chosen
	failed   error
	replaced bool             // another file's contents were copied over it
	mapped   *mapping.Mapping // for Moved
}

// Open loads the control file of dir, changing nothing.
func Open(dir *vfs.Dir, writable bool) (*File, error) {
	flag := os.O_RDONLY
	if writable {
		flag = os.O_RDWR
	}
	file, err := dir.Open(dir.Join(format.ControlName), flag, 0)
	if err != nil {
		return nil, err
	}
	f := &File{dir: dir, file: file}
	info, err := file.Stat()
	if err == nil {
		f.name = vfs.NameOf(file.Name(), info)
		err = f.load()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if !writable {
		f.mapped, _ = mapping.Map(file, format.ControlSize, false) // without it, Moved is always true
	}
	return f, nil
}

// State returns the latest state. The caller must not change it.
func (f *File) State() *format.Control { return f.state.Load() }

// Device describes the persistent memory that the file is on, if it is.
func (f *File) Device() nvdimm.Health { return nvdimm.Inspect(f.file) }

// CheckPath returns ErrReplaced unless the log's path still leads to its directory, and to this file there.
func (f *File) CheckPath() error {
	switch {
	case f.dir.Moved():
		return Replaced(f.dir.Path())
	case f.name.Lost():
		return Replaced(f.file.Name())
	}
	return nil
}

// CheckOwn is CheckPath for the writer, which also notices a copy that was written over the file.
// It neither waits for an update nor delays one.
func (f *File) CheckOwn() error {
	if err := f.CheckPath(); err != nil {
		return err
	}
	want := f.written.Load()
	if want == nil {
		return nil
	}
	var head [format.SlotHeadSize]byte
	_, err := f.file.ReadAt(head[:], 0)
	if (err == nil || errors.Is(err, io.EOF)) && head != *want && f.written.Load() == want {
		return Replaced(f.file.Name())
	}
	return nil
}

// SlotDamage describes the slot that failed to load, if one did. The other stands in for it.
func (f *File) SlotDamage() *format.Damage {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.damage
}

// Uneven reports whether the slots differed when they were loaded, as after a crash in an Update.
func (f *File) Uneven() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.damage != nil || f.heads[0] != f.heads[1]
}

// Reload picks up another process's updates. It returns the same pointer if there were none.
func (f *File) Reload() (*format.Control, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.replaced && (f.damage != nil || !f.unchanged(0) || !f.unchanged(1)) {
		if err := f.load(); err != nil {
			return nil, err
		}
	}
	if f.replaced {
		return nil, Replaced(f.file.Name())
	}
	return f.State(), nil
}

// Moved reports whether Reload may have news, without a system call.
func (f *File) Moved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	// An update that has returned has changed both slots, so one is enough to watch.
	var head [format.SlotHeadSize]byte
	return f.replaced || f.mapped == nil || f.mapped.ReadOptimistic(head[:], 0) != nil || head != f.heads[0]
}

func (f *File) unchanged(slot int) bool {
	var head [format.SlotHeadSize]byte
	_, err := f.file.ReadAt(head[:], int64(slot)*format.SlotSize)
	return err == nil && head == f.heads[slot]
}

// load tries again after damage: a reader can meet a live writer in each slot in turn.
func (f *File) load() error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		err := f.loadOnce()
		if attempt == attempts || !errors.Is(err, format.ErrCorrupt) {
			return err
		}
		time.Sleep(time.Duration(attempt) * 100 * time.Microsecond)
	}
}

func (f *File) loadOnce() error {
	slots := make([]byte, format.ControlSize)
	bad, err := vfs.ReadFunc(f.file.ReadAt).EachReadable(0, format.ControlSize, func(p []byte, offset int64) error {
		copy(slots[offset:], p)
		return nil
	})
	if err != nil {
		return err
	}
	var latest *format.Control
	var states [2]*format.Control
	if f.damage = nil; bad >= 0 {
		f.damage = &format.Damage{Path: f.file.Name(), Offset: bad, Reason: "control slot: unreadable", Cause: syscall.EIO}
	}
	for i := range 2 {
		slot := slots[i*format.SlotSize:][:format.SlotSize]
		copy(f.heads[i][:], slot)
		state, err := format.ParseControl(slot)
		switch states[i] = state; {
		case errors.Is(err, format.ErrVersion):
			return fmt.Errorf("%s: %w", f.file.Name(), err)
		case err != nil && bad >= 0:
		case err != nil:
			f.damage = &format.Damage{Path: f.file.Name(), Offset: int64(i) * format.SlotSize, Reason: "control slot: " + err.Error()}
		case latest == nil || state.Generation > latest.Generation:
			latest, f.chosen = state, i
		}
	}
	if latest == nil {
		return f.damage
	}
	// A crash in an update can leave a slot whole without the count that follows it.
	if other := states[1-f.chosen]; other != nil && !latest.Clean && !latest.Shutdowns.Known() && other.Generation+1 >= latest.Generation {
		latest.Shutdowns = other.Shutdowns
	}
	old := f.State()
	switch {
	case old != nil && bytes.Equal(old.Encode(), latest.Encode()):
	case old == nil || latest.Log == old.Log && latest.Generation > old.Generation:
		f.state.Store(latest)
	case f.damage == nil: // else a writer is in the slot that is ahead
		f.replaced = true
	}
	return nil
}

// Sync makes the loaded state durable, and must precede the first Update. What was loaded may
// have come from the page cache alone, and Update is about to overwrite the other slot.
func (f *File) Sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.store(f.chosen, f.State().Encode(), f.State())
}

// Update durably replaces the state by what change makes of a shallow copy. A failure is final,
// and leaves either state behind.
func (f *File) Update(change func(*format.Control)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	state := *f.State()
	change(&state)
	state.Generation++
	if !state.EndsInGap(state.Checkpoint) {
		state.Gap = format.Position{}
	}
	if state.Clean {
		state.Shutdowns = format.Shutdowns{}
	}
	slot := state.Encode()
	f.written.Store(nil)
	// One slot is durable before the other is touched, so a crash leaves one whole. Both end up
	// equal, so that later damage to either cannot bring an older state back.
	if err := f.store(1-f.chosen, slot, &state); err != nil {
		return err
	}
	if err := f.store(f.chosen, slot, &state); err != nil {
		return err
	}
	f.state.Store(&state)
	f.written.Store((*[format.SlotHeadSize]byte)(bytes.Clone(slot[:format.SlotHeadSize])))
	return nil
}

// ReserveMeta claims the space that the slots need to hold meta, which a sparse copy of a log
// lacks. It must follow an Update. A full disk harms nothing; any other error is final.
func (f *File) ReserveMeta(meta map[string][]byte) error {
	const sector = 512
	f.mu.Lock()
	defer f.mu.Unlock()
	state := f.State()
	used := len(state.Encode())
	needed := used + format.MetaSize(meta) - format.MetaSize(state.Meta)
	if (needed-1)/sector <= (used-1)/sector {
		return nil
	}
	filler := make([]byte, needed-used)
	copy(filler, state.Shutdowns.Encode(state.Generation))
	// Unlike fallocate, a write asks no file system for room where the blocks are already there.
	for slot := 0; slot < 2 && f.failed == nil; slot++ {
		_, err := f.file.WriteAt(filler, int64(slot*format.SlotSize+used))
		if vfs.IsFull(err) {
			return err
		}
		f.failed = err
	}
	return f.failed
}

func (f *File) store(slot int, encoded []byte, state *format.Control) error {
	offset := int64(slot) * format.SlotSize
	if f.failed == nil {
		_, f.failed = f.file.WriteAt(encoded, offset)
	}
	if f.failed == nil && state.Shutdowns.Known() {
		// In a sparse copy the count may fall in a hole. On a full disk the log goes on without it.
		if _, err := f.file.WriteAt(state.Shutdowns.Encode(state.Generation), offset+int64(len(encoded))); !vfs.IsFull(err) {
			f.failed = err
		}
	}
	if f.failed == nil {
		f.failed = f.file.Datasync()
	}
	return f.failed
}

// Err returns the failure that ended updates, if there was one.
func (f *File) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failed
}

// Close closes the file, and withdraws Announce.
func (f *File) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mapped != nil {
		err, f.mapped = f.mapped.Close(), nil
	}
	return errors.Join(err, f.file.Close())
}
