//go:build linux

package wal_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	mixedWriters = 8 // more than there can be reservations
	mixedSegment = 2 << 20
)

// mixedRecord is what its id determines: small, large, or too large to be framed.
func mixedRecord(id uint64) []byte {
	sizes := []int{8, 300, 64 << 10, 70_001, 5000, 100 << 10, 300 << 10}
	return pattern(string(binary.LittleEndian.AppendUint64(nil, id)), sizes[id%uint64(len(sizes))])
}

func idOf(t *testing.T, record wal.Record) uint64 {
	id := binary.LittleEndian.Uint64(record.Data)
	assert.True(t, bytes.Equal(mixedRecord(id), record.Data), "record %d was never appended", record.Index)
	return id
}

// mixture is a log on forced pmem that many goroutines use at once.
type mixture struct {
	*wal.Log
	t            *testing.T
	dir          string
	tolerated    []error // end a goroutine's work
	lastID       atomic.Uint64
	acknowledged sync.Map // ids by index
	running      sync.WaitGroup
	working      atomic.Int32
}

func openMixture(t *testing.T, dir string, opts wal.Options) *mixture {
	opts.SegmentSize = mixedSegment
	m := &mixture{Log: openLog(t, dir, opts), t: t, dir: dir, tolerated: []error{wal.ErrClosed}}
	t.Cleanup(m.close)
	require.Equal(t, walfile.PmemDrain, m.Stats().Method)
	return m
}

// repeat runs work on a goroutine until it fails.
func (m *mixture) repeat(work func() error) {
	m.working.Add(1)
	m.running.Go(func() {
		defer m.working.Add(-1)
		for {
			err := work()
			if err != nil {
				expected := slices.ContainsFunc(m.tolerated, func(target error) bool { return errors.Is(err, target) })
				assert.True(m.t, expected, "%v", err)
				return
			}
			runtime.Gosched()
		}
	})
}

// write starts writers that call each kind of append, and tell of each record that is acknowledged.
func (m *mixture) write(acknowledge func(index, id uint64)) {
	for range mixedWriters {
		m.repeat(func() error {
			count := 1 + rand.Uint64N(2)
			firstID := m.lastID.Add(count) - count
			var records [][]byte
			for i := range count {
				records = append(records, mixedRecord(firstID+i))
			}
			last, err := m.appendSomehow(records)
			if err != nil {
				return err
			}
			for i := range count {
				acknowledge(last-count+1+i, firstID+i)
			}
			return nil
		})
	}
}

func (m *mixture) appendSomehow(records [][]byte) (uint64, error) {
	switch rand.N(3) {
	case 0:
		return m.Append(records...)
	case 1:
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		return m.AppendContext(ctx, records...)
	}
	return m.AppendAsync(records...) // on pmem it is durable on return
}

func (m *mixture) note(index, id uint64) { m.acknowledged.Store(index, id) }

// await returns once writers have begun so many more records.
func (m *mixture) await(records uint64) {
	for goal := m.lastID.Load() + records; m.lastID.Load() < goal; runtime.Gosched() {
		require.False(m.t, m.t.Failed() || m.working.Load() == 0)
	}
}

// close closes the log under whatever is using it.
func (m *mixture) close() {
	_ = m.Close()
	m.running.Wait()
}

// requireReservations looks inside the closed log, as nothing public tells how a batch was committed.
func (m *mixture) requireReservations() {
	committer := reflect.ValueOf(m.Log).Elem().FieldByName("writer").Elem().FieldByName("parallel")
	require.Positive(m.t, committer.FieldByName("issued").Uint())
}

// requireKept checks that the log in dir has only whole records, and each acknowledged one from its first on.
func requireKept(t *testing.T, dir string, opts wal.Options, acknowledged *sync.Map) {
	log := openLog(t, dir, opts)
	first, _ := log.Bounds()
	found := map[uint64]uint64{}
	for record, err := range log.Records(first) {
		require.NoError(t, err)
		found[record.Index] = idOf(t, record)
	}
	for index, id := range acknowledged.Range {
		if index.(uint64) >= first {
			require.Contains(t, found, index)
			require.Equal(t, id, found[index.(uint64)], "record %d", index)
		}
	}
	require.NoError(t, log.Close())
}

// read starts a follower and a consumer, which a truncation may overtake.
func (m *mixture) read() {
	consumer, err := m.Consumer("mixture")
	require.NoError(m.t, err)
	m.repeat(func() error {
		first, _ := m.Bounds()
		for record, err := range m.Follow(context.Background(), first) {
			if err != nil {
				return unlessOvertaken(err)
			}
			idOf(m.t, record)
		}
		return nil
	})
	m.repeat(func() error {
		for record, err := range consumer.Follow(context.Background()) {
			if err == nil {
				idOf(m.t, record)
				err = consumer.Ack(record.Index)
			}
			if errors.Is(err, wal.ErrNotFound) {
				first, _ := m.Bounds()
				return unlessOvertaken(consumer.Seek(first))
			}
			if err != nil {
				return unlessOvertaken(err)
			}
		}
		return nil
	})
}

func unlessOvertaken(err error) error {
	if errors.Is(err, wal.ErrNotFound) || errors.Is(err, wal.ErrTruncated) {
		return nil
	}
	return err
}

func TestParallelCommitsBesideEverythingElse(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for name, opts := range map[string]wal.Options{
		"no cap":      {},
		"MaxSize":     {MaxSize: 3 * mixedSegment, DropOldest: true},
		"MaxDiskSize": {MaxDiskSize: 8 * mixedSegment, DropOldest: true},
	} {
		t.Run(name, func(t *testing.T) {
			m := openMixture(t, testenv.MemDir(t), opts)
			m.write(m.note)
			m.read()
			m.await(100)
			_, next := m.Bounds()
			err := wal.ErrUnconsumed
			for errors.Is(err, wal.ErrUnconsumed) { // until the consumer has got that far
				m.await(1)
				err = m.TruncateFront(next/2 + 1)
			}
			require.NoError(t, unlessOvertaken(err))
			require.NoError(t, m.Purge(t.Context()))
			backup := filepath.Join(testenv.MemDir(t), "backup")
			require.NoError(t, m.Backup(t.Context(), backup, nil))
			m.await(150)
			require.NoError(t, m.Close())
			m.close()
			m.requireReservations()
			requireKept(t, m.dir, opts, &m.acknowledged)
			requireKept(t, backup, wal.Options{ReadOnly: true}, new(sync.Map))
		})
	}
}

func TestParallelCommitsUnderCutsAndResets(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	m := openMixture(t, testenv.MemDir(t), wal.Options{})
	var indexes sync.Map // by id, since a cut gives indexes out again
	m.write(func(index, id uint64) { indexes.Store(id, index) })
	m.read()
	var lastCut uint64 // the ids from it on were appended after
	for round := range 6 {
		m.await(30)
		first, next := m.Bounds()
		if round == 2 {
			require.NoError(t, m.Reset(next+1000))
		} else {
			require.NoError(t, m.TruncateBack((first+next)/2))
		}
		lastCut = m.lastID.Load()
	}
	m.await(50)
	m.close()
	m.requireReservations()
	for id, index := range indexes.Range {
		if id.(uint64) >= lastCut {
			m.note(index.(uint64), id.(uint64))
		}
	}
	requireKept(t, m.dir, wal.Options{}, &m.acknowledged)
}

func TestParallelCommitsThatFaultAllReturn(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	m := openMixture(t, testenv.MemDir(t), wal.Options{Preallocate: mixedSegment, MaxSize: 8 * mixedSegment})
	m.tolerated = []error{wal.ErrFailed}
	_, err := m.Append(mixedRecord(2))
	require.NoError(t, err)
	path := slices.Min(segmentPaths(t, m.dir))
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, mixedSegment, info.Size())
	require.NoError(t, os.Truncate(path, mixedSegment/2))
	m.write(m.note)
	m.running.Wait()
	_, next := m.Bounds()
	for index := range m.acknowledged.Range {
		require.Less(t, index, next)
	}
	for index := uint64(1); index < next; index++ {
		data, err := m.Read(index)
		require.NoError(t, err)
		idOf(t, wal.Record{Index: index, Data: data})
	}
	require.ErrorIs(t, m.Close(), mapping.ErrFault)
	m.requireReservations()
}

func TestKilledParallelWritersLoseNothing(t *testing.T) {
	const idsPerRound = 1 << 32
	if dir := os.Getenv(victimDirVar); dir != "" {
		t.Setenv(forceVar, "1") // before this process first reads it
		round, err := strconv.ParseUint(os.Getenv(victimRoundVar), 10, 64)
		require.NoError(t, err)
		m := openMixture(t, dir, wal.Options{})
		m.lastID.Store(round * idsPerRound)
		m.write(func(index, id uint64) { fmt.Println(index, id) })
		m.running.Wait()
		return
	}
	dir := testenv.MemDir(t)
	var acknowledged sync.Map
	for round := range 4 {
		child := startChild(t, t.Name(), victimDirVar+"="+dir, fmt.Sprint(victimRoundVar, "=", round))
		child.Await(20 + 13*round)
		for _, line := range child.Kill(t) {
			var index, id uint64
			_, err := fmt.Sscanln(line, &index, &id)
			require.NoError(t, err, line)
			_, taken := acknowledged.Swap(index, id)
			require.False(t, taken, "index %d was given out twice", index)
		}
		require.Empty(t, child.Complaints.String())
		requireKept(t, dir, wal.Options{ReadOnly: true}, &acknowledged) // so that the next writer recovers
	}
	requireKept(t, dir, wal.Options{}, &acknowledged)
}

// A Read that begins after a rewrite has ended must not be served from what was read ahead before it.
func TestReadsAreNeverStaleWhileAnotherProcessRewrites(t *testing.T) {
	const records, generations = 1000, 30
	if dir := os.Getenv(victimDirVar); dir != "" {
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		var generation atomic.Int64
		go func() { readFresh(t, log, records, &generation, math.MaxInt64) }()
		for next := int64(1); ; next++ {
			cut := log.TruncateBack
			if next%3 == 0 {
				cut = log.Reset
			}
			require.NoError(t, cut(1))
			appendLabelled(t, log, fmt.Sprintf("%09d", next), records)
			generation.Store(next)
			require.False(t, t.Failed())
			fmt.Println(next)
			readFresh(t, log, records, &generation, next) // gives the other process time to read ahead
		}
	}
	for _, force := range []string{"", "1"} {
		dir := testenv.MemDir(t)
		child := startChild(t, t.Name(), victimDirVar+"="+dir, forceVar+"="+force)
		child.expect(t, "1")
		log := openLog(t, dir, wal.Options{ReadOnly: true})
		var generation atomic.Int64
		var reading sync.WaitGroup
		reading.Go(func() { readFresh(t, log, records, &generation, generations) })
		for next := int64(2); next <= generations; next++ {
			line, _ := child.Line()
			assert.Equal(t, fmt.Sprint(next), line)
			generation.Store(next)
		}
		reading.Wait()
		child.Kill(t)
	}
}

// readFresh reads the records in order, again and again, until it has begun a pass in the last generation.
func readFresh(t *testing.T, log *wal.Log, records uint64, generation *atomic.Int64, last int64) {
	for final := false; !final; runtime.Gosched() {
		final = generation.Load() >= last
		for index := uint64(1); index <= records; index++ {
			oldest := fmt.Sprintf("%09d", generation.Load())
			data, err := log.Read(index)
			if errors.Is(err, wal.ErrNotFound) {
				break
			}
			label, rest, _ := strings.Cut(string(data), " ")
			fresh := err == nil && label >= oldest && rest == fmt.Sprintf("%099d", index)
			if !assert.True(t, fresh, "record %d in generation %s: %q, %v", index, oldest, data, err) {
				return
			}
		}
	}
}
