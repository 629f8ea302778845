//go:build guest && inguest

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/docker/guest/powercut"
	"github.com/pmemkit/pmem/wal"
)

const (
	appenders = 3
	// largeAppenders is more than there can be reservations.
	largeAppenders = 6
	idsPerBoot     = 1_000_000
	// A record starts with its id, and the number of records after it in its call.
	headerSize = 9
)

// workload changes one log, within the rules that powercut.Window describes.
type workload struct {
	name   string
	large  bool
	log    *wal.Log
	lastID atomic.Uint64
	// end is held alone while the log ends in doomed records.
	end sync.RWMutex
}

func (w *workload) record(id uint64, following byte) []byte {
	words := 2 + id*7919%200
	if id%23 == 0 {
		words *= 12 // several blocks
	}
	if w.large && id%4 != 0 { // the rest make small batches among the large
		words += 64 << 10 / 8
	}
	data := bytes.Repeat(binary.LittleEndian.AppendUint64(nil, id), int(words))
	data[headerSize-1] = following
	return data[:len(data)-int(id%8)]
}

// reportContents checks that the log holds whole calls of whole records, and leaves it to the host
// to say whether they are the right ones.
func (w *workload) reportContents(ringOnly uint64) {
	first, _ := w.log.Bounds()
	var ids []uint64
	var following byte
	for r, err := range w.log.Records(first) {
		w.must(err)
		if len(r.Data) < headerSize {
			w.must(fmt.Errorf("record %d has only %d bytes", r.Index, len(r.Data)))
		}
		id := binary.LittleEndian.Uint64(r.Data)
		if following > 0 && id != ids[len(ids)-1]+1 {
			w.must(fmt.Errorf("record %d interrupts a call", r.Index))
		}
		following = r.Data[headerSize-1]
		if !bytes.Equal(r.Data, w.record(id, following)) {
			w.must(fmt.Errorf("record %d has bytes that were never appended", r.Index))
		}
		ids = append(ids, id)
	}
	if following > 0 {
		w.must(fmt.Errorf("the last call lacks %d records", following))
	}
	w.report(powercut.Event{Op: powercut.Found, Index: first, IDs: ids, RingOnly: ringOnly})
}

// run never returns.
func (w *workload) run() {
	writers := appenders
	if w.large {
		writers = largeAppenders
	}
	for range writers {
		go func() {
			for {
				w.end.RLock()
				w.append(powercut.Appended, 1+rand.N(4))
				w.end.RUnlock()
			}
		}()
	}
	for {
		time.Sleep(rand.N(40 * time.Millisecond))
		if _, next := w.log.Bounds(); next > powercut.Window {
			w.must(w.log.TruncateFront(next - powercut.Window))
			w.report(powercut.Event{Op: powercut.Front, Index: next - powercut.Window})
		}
		time.Sleep(rand.N(40 * time.Millisecond))
		w.truncateBack()
	}
}

func (w *workload) truncateBack() {
	w.end.Lock()
	defer w.end.Unlock()
	e := w.append(powercut.Doomed, 1+rand.N(16))
	w.must(w.log.TruncateBack(e.Index))
	e.Op = powercut.Back
	w.report(e)
}

func (w *workload) append(op powercut.Op, count int) powercut.Event {
	n := uint64(count)
	e := powercut.Event{Op: op}
	var records [][]byte
	lastID := w.lastID.Add(n)
	for id := lastID - n + 1; id <= lastID; id++ {
		e.IDs = append(e.IDs, id)
		records = append(records, w.record(id, byte(lastID-id)))
	}
	var last uint64
	var err error
	if rand.N(4) > 0 {
		last, err = w.log.Append(records...)
	} else if last, err = w.log.AppendAsync(records...); err == nil {
		err = w.log.WaitDurable(context.Background(), last)
	}
	w.must(err)
	e.Index = last - n + 1
	w.report(e)
	return e
}
