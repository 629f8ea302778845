package writer

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pool"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Opened is what Open found.
type Opened struct {
	Created bool
	Before  *format.Control // the log's state before its recovery
	Plan    recovery.Plan
}

// opening is a log on its way to a Writer.
type opening struct {
	recovery.Recovery
	config Config
	found  Opened
	method fileio.Method  // of the segments
	kind   mapping.Medium // that they are on
	device nvdimm.Health
}

// Open creates the log, or recovers the one that is there. Its buffer is at the Source's Path, if that is set.
func Open(files recovery.Files, cache *reader.Cache, config Config) (*Writer, Opened, error) {
	o := opening{Recovery: recovery.Recovery{Files: files, KeepFree: config.Preallocate > 0}, config: config}
	err := store.Peek(o.Dir, o.admit)
	if err == nil {
		o.Lock, err = store.Acquire(o.Dir, o.Mode)
	}
	if err != nil {
		return nil, o.found, err
	}
	if err = o.resolveMethod(); err == nil {
		err = o.openControl()
	}
	if err != nil {
		return nil, o.found, errors.Join(err, o.Lock.Close())
	}
	catalog, m, err := o.recover()
	if err != nil {
		return nil, o.found, errors.Join(err, o.Source.Close(), o.Control.Close(), o.Lock.Close())
	}
	w := o.assemble(catalog, m, cache)
	if o.addsKey(o.found.Before) {
		err = w.erasePlain()
	}
	if err == nil {
		err = w.start()
	}
	if err != nil {
		return nil, o.found, errors.Join(err, w.Close())
	}
	if config.Retention.MaxAge > 0 {
		w.retention.expire() // the log may be closed again before any alarm
	}
	return w, o.found, nil
}

// admit refuses what it can before recovery, which knows where the log ends.
func (o *opening) admit(state *format.Control) error {
	return cmp.Or(o.config.Admit(state), o.Codec.Admit(state, state.Checkpoint.Index, true))
}

func (o *opening) addsKey(old *format.Control) bool { return old.Owner.Key == 0 && o.Codec.Key() != 0 }

func (o *opening) buffered() bool { return o.Source.Path != "" }

func (o *opening) fileOptions(method fileio.Method) fileio.Options {
	requirePmem := o.config.RequirePmem && !o.buffered()
	return fileio.Options{Dir: o.Dir, Method: method, RequirePmem: requirePmem, KeepCache: o.KeepCache}
}

func (o *opening) resolveMethod() (err error) {
	o.method, o.kind, err = fileio.Resolve(o.Lock.Path(), o.fileOptions(o.config.Method))
	if err != nil || !o.buffered() || o.config.Method != fileio.Auto || o.kind != mapping.Forced {
		return err
	}
	// PMEM_IS_PMEM_FORCE is meant for the buffer. The disk behind it is written as it would be behind real pmem.
	o.method = fileio.Fdatasync
	if method, kind, err := fileio.Resolve(o.Lock.Path(), o.fileOptions(fileio.OpenDirect)); err == nil {
		o.method, o.kind = method, kind
	}
	return nil
}

// openControl opens the control file for writing, and first creates it if the log is new.
func (o *opening) openControl() error {
	exists, err := store.HoldsLog(o.Dir)
	if err != nil {
		return err
	}
	if !exists {
		if err := vfs.SyncAncestors(o.Dir.Path()); err != nil {
			return err
		}
		var id format.LogID
		o.Dir.FillRandom(id[:])
		state := format.NewControl(id, format.OwnedBy(o.config.Owner))
		state.Owner.Key = o.Codec.Key()
		if err := store.Create(o.Dir, state, o.Mode); err != nil {
			return err
		}
	}
	o.found.Created = !exists
	o.Control, err = store.OpenAlone(o.Dir)
	return err
}

// recover ends the log at its last whole batch, and returns where commits end from now on.
func (o *opening) recover() (catalog *segment.Catalog, m medium.Medium, err error) {
	old := o.Control.State()
	if err := o.admit(old); err != nil {
		return nil, nil, err
	}
	o.KeepFree = o.KeepFree && !o.addsKey(old)
	// The buffer that the log crashed with is locked. Failing that the new one is claimed now, so that if it cannot
	// be had the log stays as it is.
	var ring *medium.Ring
	if old.Buffer.Path != "" {
		o.Source.Writable = true
		err = o.Source.Attach(old)
	} else if o.buffered() {
		ring, err = medium.Claim(o.bufferRequest())
	}
	if err != nil {
		return nil, nil, err
	}
	next := *old
	o.device = o.Control.Device()
	next.Method, next.Medium, next.Shutdowns = uint8(o.method), uint8(o.kind), store.Shutdowns(o.device)
	next.Owner, next.Upgraded = format.OwnedBy(o.config.Owner), cmp.Or(next.Upgraded, format.StampOf(o.config.Wall()))
	if next.Backup != format.History { // which stays one while only its front is trimmed
		next.Backup = format.NoBackup
	}
	o.found.Before = old
	catalog, o.found.Plan, err = o.Run(next)
	if err != nil && ring != nil {
		err = errors.Join(err, ring.Close())
	}
	if err != nil {
		return nil, nil, err
	}
	if m, err = o.openMedium(ring); err != nil {
		catalog.Close()
	}
	return catalog, m, err
}

func (o *opening) bufferRequest() medium.Request {
	state := o.Control.State()
	return medium.Request{
		Path: o.Source.Path, Size: o.config.BufferSize, Mode: o.Mode, RequirePmem: o.config.RequirePmem,
		Log: state.Log, Home: o.Dir.Path(), Dir: o.Dir, Epoch: state.Epoch, Closed: state.Clean,
	}
}

// openMedium follows recovery, which has flushed and undone any old binding. It takes over the ring, if one was
// claimed.
func (o *opening) openMedium(ring *medium.Ring) (_ medium.Medium, err error) {
	if !o.buffered() {
		return medium.New(o.method, o.Lock)
	}
	if ring == nil {
		if ring, err = medium.Claim(o.bufferRequest()); err != nil {
			return nil, err
		}
	}
	// The ring goes first: a control file that names a binding can always expect to find it.
	head := format.End{Durable: o.Control.State().Checkpoint, Epoch: o.Control.State().Epoch}
	var binding format.Binding
	if err = vfs.SyncAncestors(o.Source.Path); err == nil {
		binding, err = ring.Bind(o.bufferRequest(), head)
	}
	if err != nil {
		return nil, errors.Join(err, ring.Close())
	}
	err = errors.Join(o.Source.Use(ring, binding), o.Control.Update(func(state *format.Control) {
		state.Volatile = ring.Volatile() || o.kind == mapping.Forced && o.method == fileio.PmemDrain
		state.Buffer, state.Medium = binding, uint8(ring.Medium())
	}))
	if err != nil {
		return nil, err
	}
	return medium.NewBuffered(ring, head, o.Dir, o.Lock), nil
}

func (o *opening) assemble(catalog *segment.Catalog, m medium.Medium, cache *reader.Cache) *Writer {
	w := &Writer{Catalog: catalog, Control: o.Control, files: o.Files, config: o.config, lock: o.Lock}
	o.config.Retention.measureControl(o.Dir)
	files := o.fileOptions(o.method)
	files.Tune = o.config.Method == fileio.Auto
	w.segments = pool.New(catalog, o.Control, m, pool.Config{
		File: files, Mode: o.Mode, Size: o.config.SegmentSize, Preallocate: o.config.Preallocate,
		Budget: o.config.Retention.budget(), OnPmem: store.OnPmem(o.kind, o.device),
	})
	w.tail = &tail{medium: m, segments: w.segments, catalog: catalog, control: o.Control, lock: o.Lock}
	w.tail.packs = o.Codec.Packs()
	w.tail.restart()
	p := &pipeline{store.NewLatch(), &w.tail.encoder, o.Codec, m, cache, w.tail, catalog}
	w.queue = newQueue(p, o.config, newRetention(o.config.Retention, w))
	w.loadConsumers()
	catalog.Guard = store.Guard{Control: o.Control, Latch: p.Latch}
	return w
}

// erasePlain gets rid of what an empty log held before it had a key, so that no file has both.
func (w *Writer) erasePlain() error {
	err := w.exclusive(func() error { return cmp.Or(w.tail.dropSegments(), w.Control.EraseOld()) })
	w.segments.Sweep()
	w.segments.DropFree()
	return w.fail(err)
}

func (w *Writer) start() error {
	w.changeMu.Lock()
	defer w.changeMu.Unlock()
	w.order.Stamp = w.Catalog.LastStamp(w.Catalog.View())
	if w.retention.MaxDiskSize > 0 {
		if err := w.segments.CountFiles(); err != nil {
			return err
		}
	}
	if size := w.config.Preallocate; size > 0 {
		err := w.segments.Preallocate()
		if vfs.IsFull(err) {
			err = fmt.Errorf("%w: there is no room to preallocate %d bytes: %w; lower Preallocate or free some space",
				ErrFull, size, err)
		}
		if err != nil {
			return err
		}
	}
	w.syncsAtOpen = w.files.Dir.Syncs()
	if w.holdsOnlySpace() {
		w.watchIdle()
	}
	return nil
}
