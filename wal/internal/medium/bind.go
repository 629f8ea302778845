package medium

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// DefaultSize is the size of a new buffer file, and the most that is used of a device, unless one is given.
const DefaultSize = 16 << 20

const chunk = 256 << 10

var errBadBlocks = errors.New("it has bad blocks; " +
	"use another, or, unless a log crashed with it, delete the file or clear the device with `ndctl clear-errors`")

// Request says which buffer a log wants.
type Request struct {
	Path        string
	Size        int64 // 0 keeps a file's size
	Mode        fs.FileMode
	RequirePmem bool
	Log         format.LogID
	Home        string
	Dir         *vfs.Dir // the log's, whose files the buffer takes after
	Epoch       uint64   // the control file's
	Closed      bool     // the control file says that the log was closed
}

// Claim creates or opens a buffer, locks it, and checks that it may be formatted: it is all zeros,
// or released, or was left bound by this very log, whose control file the caller knows to be unbound.
func Claim(request Request) (*Ring, error) {
	r, err := open(request.Path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if r, err = open(request.Path, os.O_RDWR|os.O_CREATE|os.O_EXCL, request.Mode); err == nil {
			r.created = true
		}
	}
	if err != nil {
		return nil, err
	}
	if err := r.claim(request); err != nil {
		return nil, errors.Join(fmt.Errorf("buffer %s: %w", request.Path, err), r.Close())
	}
	return r, nil
}

func (r *Ring) claim(request Request) error {
	if r.created {
		if err := request.Dir.Adopt(r.file); err != nil {
			return err
		}
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	have, err := r.file.Size()
	if err != nil {
		return err
	}
	medium, err := mapping.Probe(r.file)
	if err != nil {
		return err
	}
	if request.RequirePmem && medium != mapping.Pmem {
		if medium == mapping.Forced {
			return fmt.Errorf("its medium is forced, as %s: %w", mapping.WhyForced(), mapping.ErrNotPmem)
		}
		return fmt.Errorf("its medium is %v: %w", medium, mapping.ErrNotPmem)
	}
	size, inspected := cmp.Or(request.Size, min(have, DefaultSize)), have
	switch {
	case !info.Mode().IsRegular() && size > have:
		return fmt.Errorf("%w: BufferSize is %d, and the device has %d bytes", fs.ErrInvalid, size, have)
	case !info.Mode().IsRegular():
		inspected = size
	case have > format.MaxRingSize:
		return fmt.Errorf("%w: the file is larger than any buffer", fs.ErrInvalid)
	case request.Size == 0 && have >= format.MinRingSize:
		size = have
	case request.Size == 0:
		size = DefaultSize
	}
	r.capacity = size&^(format.RingStart-1) - format.RingStart
	device, used := nvdimm.Inspect(r.file), format.RingStart+r.capacity
	r.shutdowns, r.onPmem = store.Shutdowns(device), store.OnPmem(medium, device)
	if have > 0 {
		if r.onPmem && store.FindBadPages(r.file).Touch(0, min(have, used)) {
			return errBadBlocks
		}
		if err := r.checkVacant(request, have, inspected, !info.Mode().IsRegular()); err != nil {
			return err
		}
	}
	if err := request.Dir.Narrow(r.file, request.Mode); err != nil || !info.Mode().IsRegular() {
		return err
	}
	// The caller's control file may be unbound only in the page cache so far. Power loss would then
	// bring the old binding back, so the file keeps its length until Bind.
	r.oversize = have > used
	if r.oversize {
		return nil
	}
	return r.resize()
}

func (r *Ring) checkVacant(request Request, size, inspected int64, device bool) error {
	b, err := r.mapHeader(size, true)
	if err != nil {
		return err
	}
	var from int64
	if state := string(b[:format.RingStateSize]); state == format.RingBound || state == format.RingReleased {
		copy(b[:], format.RingBound) // releasing leaves the rest of the header
		h, err := format.ParseRingHeader(b)
		if state == format.RingBound {
			if err := r.checkLeftover(request, h, err); err != nil {
				return err
			}
		}
		// A file is a buffer throughout, but a device only as far as it has been used.
		if !device || err != nil {
			return nil
		}
		from = format.RingStart + h.Capacity
	}
	buf, zeros := make([]byte, min(inspected, chunk)), make([]byte, min(inspected, chunk))
	for at := from; at < inspected; at += chunk {
		n := min(chunk, inspected-at)
		if err := r.mapping.ReadAt(buf[:n], at); err != nil {
			return err
		}
		if !bytes.Equal(buf[:n], zeros[:n]) {
			return fmt.Errorf("%w: it holds other data, which is never overwritten; "+
				"to hand it over, delete it or zero its first %d bytes", fs.ErrExist, inspected)
		}
	}
	return nil
}

// checkLeftover accepts a bound buffer only from this very log, after a crash while binding or unbinding.
func (r *Ring) checkLeftover(request Request, h format.RingHeader, parseErr error) error {
	if parseErr != nil {
		return fmt.Errorf("it may hold a log's records, and has a %w; delete or zero it if that log is gone", parseErr)
	}
	// An older copy that has been restored in the log's place has a lower epoch. So has the buffer of a log
	// that was closed, unlike that of one whose backup was taken while it was bound.
	head, err := r.Head()
	restored := head.Epoch > request.Epoch || head.Epoch == request.Epoch && request.Closed
	if err != nil || h.Log != request.Log || h.Home != format.HomeOf(request.Home) || restored {
		return fmt.Errorf("%w: it may hold records of log %s, in another directory; open and close that log, "+
			"or delete or zero the buffer if that log is gone", fs.ErrExist, h.Log)
	}
	return nil
}

// resize gives a file its size in real blocks, durably, and maps it.
func (r *Ring) resize() (err error) {
	size := format.RingStart + r.capacity
	if r.mapping != nil {
		if err, r.mapping = r.mapping.Close(), nil; err != nil {
			return err
		}
	}
	if r.oversize {
		err = r.file.Truncate(size)
	}
	if err == nil {
		err = r.file.Reserve(context.Background(), size, false)
	}
	// The blocks that it had were sound, so a bad one is new and holds nothing.
	if err == nil && r.onPmem && !store.Clear(r.file, 0, size) {
		err = errBadBlocks
	}
	if err == nil {
		err = r.file.Sync()
	}
	if err == nil {
		r.mapping, err = mapping.Map(r.file, size, true)
	}
	return err
}

// Bind formats a claimed buffer, empty at head. The control file must be durably unbound, and
// must then record what Bind returns.
func (r *Ring) Bind(request Request, head format.End) (format.Binding, error) {
	if r.oversize {
		if err := r.resize(); err != nil {
			return format.Binding{}, fmt.Errorf("buffer %s: %w", request.Path, err)
		}
	}
	binding := format.Binding{Path: request.Path, Home: request.Home}
	request.Dir.FillRandom(binding.Nonce[:])
	r.endKey = format.EndKey(binding.Nonce)
	header := format.RingHeader{Log: request.Log, Nonce: binding.Nonce, Capacity: r.capacity,
		Home: format.HomeOf(request.Home)}.Encode()
	header = append(header, r.shutdowns.Encode(r.endKey)...)

	// The buffer is marked released while the rest changes, so a crash leaves one that can be claimed.
	r.created = false
	err := r.Release()
	// A copy of this log may have left records here with the same salt, offsets and epoch.
	zeros := make([]byte, min(r.capacity, chunk))
	for at := int64(0); at < r.capacity && err == nil; at += chunk {
		err = r.Write(zeros[:min(chunk, r.capacity-at)], at)
	}
	if err == nil {
		err = r.SetHead(head)
	}
	if err == nil {
		err = r.mapping.Write(header[format.RingStateSize:], format.RingStateSize)
	}
	if err == nil {
		err = r.mapping.Write(header[:format.RingStateSize], 0)
	}
	return binding, err
}

// Volatile reports whether the buffer is known not to survive power loss.
func (r *Ring) Volatile() bool {
	return r.Medium() == mapping.Forced || r.Medium() == mapping.File && vfs.WhyUnsafe(r.Path()) != ""
}

// Unbind changes the state of a log that is closing, and whose buffer, if it has one, is flushed.
func Unbind(state *format.Control, random uint64) {
	if state.Buffer.Path != "" {
		// The new epoch makes readers stop trusting a ring that another log may take.
		state.BeginEpoch(format.NextEpoch(state.Epoch, random), state.Checkpoint.Index, state.Checkpoint.Index)
		state.Buffer = format.Binding{}
	}
}
