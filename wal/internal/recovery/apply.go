package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// rewriteChunk is how much rewriteTail writes at a time.
const rewriteChunk = 1 << 20

// Recovery is the opening of a log for writing. The writer's lock is held, and the log's buffer is attached.
type Recovery struct {
	Files
	Control  *store.Control
	Lock     *store.Lock
	KeepFree bool // the free files stay
}

// Run ends the log at its last whole batch, and begins a new epoch there. It empties and releases the buffer.
// next is the log's state with the changes of its new writer.
func (l Recovery) Run(next format.Control) (*segment.Catalog, Plan, error) {
	old := l.Control.State()
	defer l.DropBehind(old)()
	plan, err := l.scan(old)
	if err != nil {
		return nil, plan, err
	}
	if err := l.rekey(&next, plan.End.Index); err != nil {
		return nil, plan, err
	}
	if _, err := store.UnshareSegment(l.Dir, old.Log, plan.End.Segment); err != nil {
		return nil, plan, err
	}
	next.BeginEpoch(format.NextEpoch(old.Epoch, l.Dir.Random()), plan.End.Index, plan.End.Index)
	next.Checkpoint, next.LastSegment = plan.End, min(old.LastSegment, plan.End.Segment)
	next.Clean, next.Buffer, next.Volatile = false, format.Binding{}, false
	catalog := l.Catalog(&next, plan.End)
	if err = catalog.CheckTail(); err == nil {
		err = l.apply(plan, &next)
	}
	if err == nil {
		l.removeGarbage(plan, old)
		err = l.Source.Release()
	}
	if err != nil {
		catalog.Close()
		return nil, plan, err
	}
	return catalog, plan, nil
}

// rekey has the log, which ends at the given index, go on with the writer's key and compression.
func (l Recovery) rekey(next *format.Control, end uint64) error {
	old, codec := l.Control.State(), cmp.Or(l.Codec, new(pack.Codec))
	if err := codec.Admit(old, end, true); err != nil {
		return err
	}
	next.Owner.Key, next.Compression, next.Packed = codec.Key(), codec.Compression, old.Packed || codec.Packs()
	if next.Owner.Key == old.Owner.Key {
		return nil
	}
	if len(old.NeededKeys()) == format.MaxOldKeys {
		return fmt.Errorf("%w: the log still needs %d old keys; truncate it before changing the key again",
			fs.ErrInvalid, format.MaxOldKeys)
	}
	meta, err := codec.Meta(old)
	next.NeedKey(old.Owner.Key, end)
	codec.SetMeta(next, meta)
	return err
}

// removeGarbage leaves what it cannot remove for the next time.
func (l Recovery) removeGarbage(plan Plan, old *format.Control) {
	for _, name := range plan.garbage {
		if !l.KeepFree || !old.Log.IsFree(name) {
			_ = l.Dir.Remove(l.Dir.Join(name))
		}
	}
	for sequence := plan.End.Segment + 1; sequence <= old.LastSegment; sequence++ {
		_ = l.Dir.Remove(l.Path(old, sequence))
	}
}

func (l Recovery) apply(plan Plan, next *format.Control) error {
	// The new checkpoint vouches for all that precedes it, so all of that is made durable first:
	// the last writer may have been killed before any of its syncs.
	old := l.Control.State()
	if err := l.Control.Sync(); err != nil {
		return err
	}
	if err := l.RewriteTail(old, plan.Unsynced, plan.End); err != nil {
		return err
	}
	files := l.Segments(old)
	defer files.Close()
	if err := files.StoreTrim(files.View(), old.Trim); err != nil {
		return err
	}
	if err := l.upgrade(next); err != nil {
		return err
	}
	if err := l.Dir.SyncDir(l.Dir.Path()); err != nil {
		return err
	}
	if err := l.Control.Announce(l.Lock, &format.End{Durable: plan.End, Epoch: old.Epoch}); err != nil {
		return err
	}
	return l.Control.Update(func(state *format.Control) {
		next.Generation = state.Generation
		*state = *next
	})
}

// upgrade stores what had to be inferred of an older log, before the lock file, which may have told it, is written.
// It also labels the last segment, unless that is known to name the owner.
func (l Recovery) upgrade(next *format.Control) error {
	old := l.Control.State()
	if old.Labelled && old.Owner == next.Owner {
		return nil
	}
	next.Labelled = true
	if err := l.label(next); err != nil || old.Version == format.Version {
		return err
	}
	return l.Control.Update(func(*format.Control) {})
}

func (l Files) label(state *format.Control) error {
	if state.Empty() {
		return nil
	}
	files := l.Segments(state)
	defer files.Close()
	header, err := files.Header(files.View(), state.LastSegment)
	if err != nil {
		return err
	}
	return store.PatchAt(l.Dir, files.Path(state.LastSegment), state.Owner.Label(header.Salt), format.SegmentHeaderSize)
}

// RewriteTail makes some records of one segment durable there. It writes them again from verified
// bytes, because after a failed sync the page cache holds them as clean, and another sync alone
// would skip them.
func (l Files) RewriteTail(state *format.Control, from, to format.Position) error {
	if !from.Before(to) {
		return nil
	}
	catalog := l.Catalog(state, state.FarEnd())
	defer catalog.Close()
	file, err := l.Dir.Open(catalog.Path(to.Segment), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	cursor := catalog.Cursor(catalog.View(), from, segment.CursorOptions{Brief: true})
	defer cursor.Close()
	if err = Rewrite(cursor, to, file); err == nil {
		err = file.Datasync()
	}
	return errors.Join(err, file.Close())
}

// Rewrite checksums the records from the cursor up to a place in its segment, and writes them at their offsets in file.
func Rewrite(cursor *segment.Cursor, to format.Position, file *vfs.File) error {
	var chunk []byte
	for cursor.Position().Before(to) {
		start := cursor.Position().Offset
		_, record, err := cursor.Step()
		if err != nil {
			return err
		}
		end := cursor.Position()
		chunk = append(append(chunk, record...), make([]byte, int(end.Offset-start)-len(record))...)
		if len(chunk) >= rewriteChunk || end.SamePlace(to) {
			if _, err := file.WriteAt(chunk, end.Offset-int64(len(chunk))); err != nil {
				return err
			}
			chunk = chunk[:0]
		}
	}
	return nil
}
