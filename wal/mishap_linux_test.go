package wal_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

var mishapSeeds = flag.Int("mishap-seeds", 2*len(mishaps), "histories that TestMishaps runs on each medium")

// tick is how often the writer and the operator act. They wake together, and so race.
const tick = 20 * time.Millisecond

// harm is what a mishap may cost.
type harm int

const (
	harmless  harm = iota // no call fails
	displaces             // calls fail, and every record can still be had
	destroys              // records may be lost, but not in silence
)

// An accident is one history: a writer and its readers, and an operator who meddles with their files.
type accident struct {
	liveLog
	t      *testing.T
	random *rand.Rand // the operator's
	backup string
	undo   func() // gives the old log its own files back, if need be

	first, next uint64 // the writer has had these records acknowledged, and has not asked to drop them
}

// meddling leaves the log as good as it was.
var meddling = []func(*accident){
	func(a *accident) { _ = os.Remove(a.path("lock")) }, // it may be gone already
	func(a *accident) { a.backup = a.backUp(a.t) },
	func(a *accident) { requireFlawless(a.t, a.dir) },
	func(a *accident) { require.ErrorIs(a.t, openError(a.t, a.dir, a.opts), wal.ErrLocked) },
	func(a *accident) {
		_, err := wal.Repair(a.t.Context(), a.dir, nil)
		require.ErrorIs(a.t, err, wal.ErrLocked)
	},
	func(a *accident) { // a truncation may be quicker
		_ = os.Link(a.anySegment(), filepath.Join(filepath.Dir(a.dir), fmt.Sprint("link", a.random.Int())))
	},
}

// mishaps end a history. A removal fails if it loses a race with the writer, which is part of the test.
var mishaps = []struct {
	name string
	harm harm
	do   func(*accident)
}{
	{"none", harmless, func(*accident) {}},
	{"directory moved", displaces, func(a *accident) { require.NoError(a.t, os.Rename(a.dir, a.dir+".old")) }},
	{"restored after a move", displaces, func(a *accident) {
		require.NoError(a.t, os.Rename(a.dir, a.dir+".old"))
		a.restore()
	}},
	{"old control file", displaces, func(a *accident) {
		own := filepath.Join(filepath.Dir(a.dir), "control")
		require.NoError(a.t, os.Rename(a.path("control"), own))
		require.NoError(a.t, os.WriteFile(a.path("control"), contentOf(a.t, filepath.Join(a.backup, "control")), 0o600))
		a.undo = func() { require.NoError(a.t, os.Rename(own, a.path("control"))) }
	}},
	{"directory deleted", destroys, func(a *accident) { _ = os.RemoveAll(a.dir) }},
	{"control deleted", destroys, func(a *accident) { _ = os.Remove(a.path("control")) }},
	{"tail deleted", destroys, func(a *accident) { _ = os.Remove(a.tailPath()) }},
	{"segment deleted", destroys, func(a *accident) { _ = os.Remove(a.anySegment()) }},
	{"buffer deleted", displaces, func(a *accident) { _ = os.Remove(a.opts.BufferPath) }},
	{"restored over the files", destroys, (*accident).restore},
	{"restored after emptying", destroys, func(a *accident) {
		paths, _ := filepath.Glob(a.path("*"))
		for _, path := range paths {
			_ = os.Remove(path)
		}
		a.restore()
	}},
}

func (a *accident) anySegment() string {
	segments := a.Segments()
	return segments[a.random.IntN(len(segments))].Path
}

// restore copies the backup in, and gives it a history of its own if it opens.
func (a *accident) restore() {
	copyInto(a.t, a.backup, a.dir)
	if log, err := wal.Open(a.dir, &wal.Options{Method: a.opts.Method, SegmentSize: smallSegment, Logger: quiet}); err == nil {
		_, _ = log.Append(kilos(30)...)
		_ = log.Close()
	}
}

// write changes the log until ctx ends or a call fails, and closes it.
func (a *accident) write(ctx context.Context, random *rand.Rand) (err error) {
	for ; err == nil && ctx.Err() == nil; time.Sleep(tick) {
		switch n := random.IntN(12); n {
		case 0:
			err = a.SetMeta("next", fmt.Append(nil, a.next))
		case 1:
			a.first += random.Uint64N(a.next-a.first) / 2
			err = a.TruncateFront(a.first)
		default:
			var batch [][]byte
			for i := range uint64(n) {
				batch = append(batch, numbered(a.next+i))
			}
			if _, err = a.Append(batch...); err == nil {
				a.next += uint64(n)
			}
		}
	}
	return errors.Join(err, a.Close())
}

// follow checks what a follower delivers, and returns the index that it has reached and why it stopped.
func (a *accident) follow(ctx context.Context, log *wal.Log) (next uint64, err error) {
	for overtaken := true; overtaken; {
		next, _ = log.Bounds()
		var record wal.Record
		for record, err = range log.Follow(ctx, next) {
			if err == nil {
				assert.True(a.t, record.Index == next && bytes.Equal(record.Data, numbered(next)), "record %d is not this log's", next)
				next++
			}
		}
		overtaken = errors.Is(err, wal.ErrNotFound)
	}
	return next, err
}

// recover opens the log in dir, without its buffer if that is lost, and strikes from missing the records that it has.
func (a *accident) recover(dir string, missing map[uint64]bool) error {
	opts := a.opts
	opts.MustExist, opts.Logger = true, quiet
	log, err := wal.Open(dir, &opts)
	if lost := new(wal.CorruptionError); errors.As(err, &lost) && lost.Path == opts.BufferPath {
		if _, err = wal.Repair(a.t.Context(), dir, &opts); err == nil {
			log, err = wal.Open(dir, &opts)
		}
	}
	if err != nil {
		return err
	}
	first, _ := log.Bounds()
	var record wal.Record
	for record, err = range log.Records(first) {
		if err == nil && bytes.Equal(record.Data, numbered(record.Index)) {
			delete(missing, record.Index)
		}
	}
	return errors.Join(err, log.Close())
}

// namesCause reports whether err says that files are replaced, damaged, gone or cut short.
func namesCause(err error) bool {
	return slices.ContainsFunc([]error{wal.ErrReplaced, wal.ErrCorrupt, fs.ErrNotExist, mapping.ErrFault},
		func(cause error) bool { return errors.Is(err, cause) })
}

func runAccident(t *testing.T, seed int, method walfile.Method, buffered bool) {
	root, mishap := testenv.MemDir(t), mishaps[seed%len(mishaps)]
	dir, opts := filepath.Join(root, "log"), wal.Options{Method: method, SegmentSize: smallSegment}
	if buffered {
		opts.BufferPath, opts.BufferSize = filepath.Join(root, "buffer"), smallBuffer
	}
	a := &accident{liveLog: liveLog{openLog(t, dir, opts), dir, opts}, t: t, random: rand.New(rand.NewPCG(uint64(seed), 1)), first: 1}
	a.next = appendNumbered(t, a.Log, 5)
	a.backup = a.backUp(t)

	var writer, readers sync.WaitGroup
	var writeErr, ownErr, otherErr error
	var reached uint64
	writing, stopWriting := context.WithCancel(t.Context())
	reading, stopReading := context.WithCancel(t.Context())
	defer func() { stopWriting(); stopReading(); writer.Wait(); readers.Wait() }()
	other := a.reader(t)
	writer.Go(func() { writeErr = a.write(writing, rand.New(rand.NewPCG(uint64(seed), 2))) })
	readers.Go(func() { _, ownErr = a.follow(reading, a.Log) })
	readers.Go(func() { reached, otherErr = a.follow(reading, other) })

	pause := func(most int) { time.Sleep(tick * time.Duration(1+a.random.IntN(most))) }
	for range 2 + a.random.IntN(6) {
		pause(8)
		meddling[a.random.IntN(len(meddling))](a)
	}
	pause(8)
	mishap.do(a)
	pause(30)
	stopWriting()
	writer.Wait()
	time.Sleep(time.Second)
	stopReading()
	readers.Wait()

	missing := map[uint64]bool{}
	for index := a.first; index < a.next; index++ {
		missing[index] = true
	}
	openErr := a.recover(dir, missing)
	if a.undo != nil && len(missing) > 0 {
		a.undo()
		require.NoError(t, a.recover(dir, missing))
	}
	if _, err := os.Stat(dir + ".old"); err == nil {
		require.NoError(t, a.recover(dir+".old", missing))
	}

	if mishap.harm == harmless {
		require.NoError(t, errors.Join(writeErr, openErr))
		require.ErrorIs(t, otherErr, context.Canceled)
		require.ErrorIs(t, ownErr, wal.ErrClosed)
	}
	assert.True(t, writeErr == nil || namesCause(writeErr), "the writer: %v", writeErr)
	assert.True(t, errors.Is(ownErr, wal.ErrClosed) || namesCause(ownErr), "its follower: %v", ownErr)
	assert.True(t, reached >= a.next || namesCause(otherErr), "a reader stopped at %d of %d: %v", reached, a.next, otherErr)
	if mishap.harm != destroys || !namesCause(writeErr) && !namesCause(openErr) {
		assert.Empty(t, slices.Sorted(maps.Keys(missing)), "lost records; the writer: %v; Open: %v", writeErr, openErr)
	}
}

// Each acknowledged record is still readable somewhere, or a call has returned an error that names the cause.
func TestMishaps(t *testing.T) {
	t.Parallel()
	underMethods(t, func(t *testing.T, method walfile.Method) {
		for seed := range *mishapSeeds {
			// Every mishap comes first without a buffer, and then with one.
			buffered, segments := seed/len(mishaps)%2 == 1, method
			if buffered {
				segments = walfile.Fdatasync
			}
			t.Run(fmt.Sprint(seed, " ", mishaps[seed%len(mishaps)].name), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { runAccident(t, seed, segments, buffered) })
			})
		}
	}, walfile.Fdatasync)
}
