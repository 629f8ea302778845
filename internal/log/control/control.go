// Package control loads and stores a log's control file, and keeps the locks and the published end by
// which one writer and any number of readers share a log.
package control

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// File is an open control file.
type File struct {
	file  *vfs.File
	state atomic.Pointer[format.Control]

	mu     sync.Mutex
	chosen int // the slot that state came from
	heads  [2][format.SlotHeadSize]byte
	damage *format.Damage // of the slot that was not chosen
	failed error
	mapped *mapping.Mapping // for Moved
}

// Create makes the control file of dir. It appears whole or not at all; its name is durable
// once the caller has synced dir.
func Create(dir string, state *format.Control, mode fs.FileMode) error {
	temporary := filepath.Join(dir, format.NewControlName)
	// A file left by a crash may have pages that a failed sync marked clean, so it is not reused.
	if err := vfs.Remove(temporary); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := vfs.Open(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	slots, slot := make([]byte, format.ControlSize), state.Encode()
	copy(slots, slot)
	copy(slots[format.SlotSize:], slot)
	if _, err = file.WriteAt(slots, 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = vfs.RenameNoReplace(temporary, filepath.Join(dir, format.ControlName))
	}
	if err != nil {
		_ = vfs.Remove(temporary) // the next Create tries again
	}
	return err
}

// Open loads the control file of dir, changing nothing.
func Open(dir string, writable bool) (*File, error) {
	flag := os.O_RDONLY
	if writable {
		flag = os.O_RDWR
	}
	file, err := vfs.Open(filepath.Join(dir, format.ControlName), flag, 0)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.load(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if !writable {
		f.mapped, _ = mapping.Map(file, format.ControlSize, false) // without it, Moved is always true
	}
	return f, nil
}

// State returns the latest state. The caller must not change it.
func (f *File) State() *format.Control { return f.state.Load() }

// SlotDamage describes the slot that failed to load, if one did. The other stands in for it.
func (f *File) SlotDamage() *format.Damage {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.damage
}

// Reload picks up another process's updates. It returns the same pointer if there were none.
func (f *File) Reload() (*format.Control, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.damage == nil && f.unchanged(0) && f.unchanged(1) {
		return f.State(), nil
	}
	if err := f.load(); err != nil {
		return nil, err
	}
	return f.State(), nil
}

// Moved reports whether Reload may have news, without a system call.
func (f *File) Moved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	// An update that has returned has changed both slots, so one is enough to watch.
	var head [format.SlotHeadSize]byte
	return f.mapped == nil || f.mapped.ReadOptimistic(head[:], 0) != nil || head != f.heads[0]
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
	if _, err := f.file.ReadAt(slots, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var latest *format.Control
	f.damage = nil
	for i := range 2 {
		slot := slots[i*format.SlotSize:][:format.SlotSize]
		copy(f.heads[i][:], slot)
		state, err := format.ParseControl(slot)
		switch {
		case errors.Is(err, format.ErrVersion):
			return fmt.Errorf("%s: %w", f.file.Name(), err)
		case err != nil:
			f.damage = &format.Damage{Path: f.file.Name(), Offset: int64(i) * format.SlotSize, Reason: "control slot: " + err.Error()}
		case latest == nil || state.Generation > latest.Generation:
			latest, f.chosen = state, i
		}
	}
	if latest == nil {
		return f.damage
	}
	if old := f.State(); old == nil || !bytes.Equal(old.Encode(), latest.Encode()) {
		f.state.Store(latest)
	}
	return nil
}

// Sync makes the loaded state durable, and must precede the first Update. What was loaded may
// have come from the page cache alone, and Update is about to overwrite the other slot.
func (f *File) Sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.store(f.chosen, f.State().Encode())
}

// Update durably replaces the state by what change makes of a shallow copy. A failure is final,
// and leaves either state behind.
func (f *File) Update(change func(*format.Control)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	state := *f.State()
	change(&state)
	state.Generation++
	slot := state.Encode()
	// One slot is durable before the other is touched, so a crash leaves one whole. Both end up
	// equal, so that later damage to either cannot bring an older state back.
	if err := f.store(1-f.chosen, slot); err != nil {
		return err
	}
	if err := f.store(f.chosen, slot); err != nil {
		return err
	}
	f.state.Store(&state)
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
	// Unlike fallocate, a write asks no file system for room where the blocks are already there.
	for slot := 0; slot < 2 && f.failed == nil; slot++ {
		_, err := f.file.WriteAt(make([]byte, needed-used), int64(slot*format.SlotSize+used))
		if vfs.IsFull(err) {
			return err
		}
		f.failed = err
	}
	return f.failed
}

func (f *File) store(slot int, b []byte) error {
	if f.failed == nil {
		_, f.failed = f.file.WriteAt(b, int64(slot)*format.SlotSize)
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
