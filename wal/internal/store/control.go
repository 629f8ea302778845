// Package store keeps a log's directory: its control file, the locks and the published end by which one writer and
// any number of readers share it, the health of its device, and the durable replacing of its files.
package store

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

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// ErrReplaced reports that a log's path no longer names its files.
var ErrReplaced = errors.New("log's files were deleted, moved or replaced")

// Replaced returns the ErrReplaced that names a path.
func Replaced(path string) error {
	return fmt.Errorf("%w: %s is no longer the one that was opened", ErrReplaced, path)
}

// Control is an open control file. It is safe for concurrent use.
type Control struct {
	dir   *vfs.Dir
	name  vfs.Name
	file  *vfs.File
	state atomic.Pointer[format.Control]
	// written is how both slots begin, from the end of one Update to the start of the next.
	written atomic.Pointer[[format.SlotHeadSize]byte]

	mu       sync.Mutex
	chosen   int    // the slot that state came from
	stored   []byte // that slot's bytes
	room     int    // how much of each slot is known to have its space
	heads    [2][format.SlotHeadSize]byte
	damage   *format.Damage // of the slot that was not chosen
	failed   error
	replaced bool             // another file's contents were copied over it
	mapped   *mapping.Mapping // for Moved
}

// Open loads the control file of dir, changing nothing.
func Open(dir *vfs.Dir, writable bool) (*Control, error) {
	flag := os.O_RDONLY
	if writable {
		flag = os.O_RDWR
	}
	f := &Control{dir: dir}
	if err := f.open(flag); err != nil {
		return nil, err
	}
	if err := f.load(); err != nil {
		return nil, errors.Join(err, f.file.Close())
	}
	if !writable {
		f.mapped, _ = mapping.Map(f.file, format.ControlSize, false) // without it, Moved is always true
	}
	return f, nil
}

func (f *Control) open(flag int) error {
	file, err := f.dir.Open(f.dir.Join(format.ControlName), flag, 0)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	f.file, f.name = file, vfs.NameOf(file.Name(), info)
	return nil
}

// State returns the latest state. The caller must not change it.
func (f *Control) State() *format.Control { return f.state.Load() }

// Device describes the persistent memory that the file is on, if it is.
func (f *Control) Device() nvdimm.Health { return nvdimm.Inspect(f.file) }

// CheckPath returns ErrReplaced unless the log's path still leads to its directory, and to this file there.
func (f *Control) CheckPath() error {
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
func (f *Control) CheckOwn() error {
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

// CheckSame is CheckPath that also notices another log's files, or a backup's, copied over these.
func (f *Control) CheckSame() error {
	if err := f.CheckPath(); err != nil {
		return err
	}
	known := f.State()
	now, err := Open(f.dir, false)
	if err != nil {
		return err
	}
	defer now.Close() //nolint:errcheck // only read
	state := now.State()
	restored := state.Backup != format.NoBackup && known.Backup == format.NoBackup // it may have a later generation
	if state.Log != known.Log || state.Generation < known.Generation || restored {
		return Replaced(f.dir.Path())
	}
	return nil
}

// SlotDamage describes the slot that failed to load, if one did. The other stands in for it.
func (f *Control) SlotDamage() *format.Damage {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.damage
}

// Uneven reports whether the slots differed when they were loaded, as after a crash in an Update.
func (f *Control) Uneven() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.damage != nil || f.heads[0] != f.heads[1]
}

// Reload picks up another process's updates. It returns the same pointer if there were none.
func (f *Control) Reload() (*format.Control, error) {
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
func (f *Control) Moved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	// An update that has returned has changed both slots, so one is enough to watch.
	var head [format.SlotHeadSize]byte
	return f.replaced || f.mapped == nil || f.mapped.ReadOptimistic(head[:], 0) != nil || head != f.heads[0]
}

func (f *Control) unchanged(slot int) bool {
	var head [format.SlotHeadSize]byte
	_, err := f.file.ReadAt(head[:], format.SlotOffset(slot, 0))
	return err == nil && head == f.heads[slot]
}

// load tries again after damage: a reader can meet a live writer in each slot in turn.
func (f *Control) load() error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		err := f.loadOnce()
		if attempt == attempts || !errors.Is(err, format.ErrCorrupt) {
			return err
		}
		time.Sleep(time.Duration(attempt) * 100 * time.Microsecond)
	}
}

// readSlot returns a slot's whole blocks, and the offset of the first page of them that cannot be read, or -1.
func (f *Control) readSlot(slot int) (b []byte, bad int64, err error) {
	for bad = -1; len(b) == 0 || len(b) < format.SlotLength(b); {
		start := format.SlotOffset(slot, len(b))
		b = append(b, make([]byte, format.SlotBlock)...)
		block := b[len(b)-format.SlotBlock:]
		at, err := vfs.ReadFunc(f.file.ReadAt).EachReadable(start, start+format.SlotBlock,
			func(p []byte, offset int64) error {
				copy(block[offset-start:], p)
				return nil
			})
		if err != nil {
			return nil, 0, err
		}
		if bad < 0 {
			bad = at
		}
	}
	return b, bad, nil
}

// parseSlot returns the state and the bytes of a slot, or nil with its damage noted.
func (f *Control) parseSlot(slot int) (*format.Control, []byte, error) {
	b, bad, err := f.readSlot(slot)
	if err != nil {
		return nil, nil, err
	}
	copy(f.heads[slot][:], b)
	state, err := format.ParseControl(b)
	switch {
	case errors.Is(err, format.ErrVersion):
		return nil, nil, fmt.Errorf("%s: %w", f.file.Name(), err)
	case bad >= 0:
		f.damage = &format.Damage{Path: f.file.Name(), Offset: bad, Reason: "control slot: unreadable",
			Cause: syscall.EIO}
	case err != nil && (f.damage == nil || f.damage.Cause == nil):
		f.damage = &format.Damage{Path: f.file.Name(), Offset: format.SlotOffset(slot, 0),
			Reason: "control slot: " + err.Error()}
	}
	return state, b[:format.SlotLength(b)], nil
}

func (f *Control) loadOnce() (err error) {
	var states [2]*format.Control
	var slots [2][]byte
	f.damage = nil
	for i := range 2 {
		if states[i], slots[i], err = f.parseSlot(i); err != nil {
			return err
		}
	}
	f.chosen = 0
	if states[0] == nil || states[1] != nil && states[1].Generation > states[0].Generation {
		f.chosen = 1
	}
	old, latest := f.State(), states[f.chosen]
	switch {
	case latest == nil:
		return f.damage
	case bytes.Equal(f.stored, slots[f.chosen]):
	case old == nil || latest.Log == old.Log && latest.Generation > old.Generation:
		if err := f.completeOld(latest, states[1-f.chosen]); err != nil {
			return err
		}
		f.stored = slots[f.chosen]
		f.state.Store(latest)
	case f.damage == nil: // else a writer is in the slot that is ahead
		f.replaced = true
	}
	return nil
}

// completeOld adds what versions 1 and 2 kept outside the slot. other is the other slot's state, or nil.
func (f *Control) completeOld(state, other *format.Control) error {
	lacksCount := state.Version < format.Version && !state.Clean && !state.Shutdowns.Known()
	if lacksCount && other != nil && other.Generation+1 >= state.Generation { // as a crash in an update can leave it
		state.Shutdowns = other.Shutdowns
	}
	if !state.MayBeUnmarkedBackup() {
		return nil
	}
	lock := ReadLock(f.dir)
	if lock.Err == nil && lock.End.Epoch == 0 { // no writer has had this directory
		state.MakeBackup(format.EitherBackup, state.Epoch)
	}
	return lock.Err
}

// Close closes the file, and withdraws Announce.
func (f *Control) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mapped != nil {
		err, f.mapped = f.mapped.Close(), nil
	}
	return errors.Join(err, f.file.Close())
}
