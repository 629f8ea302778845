package wal_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/walfile"
)

// script changes a log, and notes what it should then hold.
type script struct {
	contents
	t   *testing.T
	log *wal.Log
}

func newScript(t *testing.T, log *wal.Log) *script {
	return &script{contents{first: 1, next: 1, records: map[uint64][]byte{}}, t, log}
}

func (s *script) add(n int) *script {
	for end := appendNumbered(s.t, s.log, n); s.next < end; s.next++ {
		s.records[s.next] = numbered(s.next)
	}
	return s
}

// addSized appends one record that takes size bytes.
func (s *script) addSized(size int64) *script {
	data := pattern(fmt.Sprint("sized ", s.next), int(size-format.HeaderSize))
	appendAll(s.t, s.log, [][]byte{data})
	s.records[s.next], s.next = data, s.next+1
	return s
}

func (s *script) skip(next uint64) *script { return s.bound(s.log.Skip(next), s.first, next) }
func (s *script) back(next uint64) *script { return s.bound(s.log.TruncateBack(next), s.first, next) }
func (s *script) front(first uint64) *script {
	return s.bound(s.log.TruncateFront(first), first, s.next)
}
func (s *script) reset(next uint64) *script { return s.bound(s.log.Reset(next), next, next) }

func (s *script) bound(err error, first, next uint64) *script {
	require.NoError(s.t, err)
	s.first, s.next = first, next
	maps.DeleteFunc(s.records, func(index uint64, _ []byte) bool { return index < first || index >= next })
	return s
}

const (
	far      = 1 << 50
	roomLeft = smallSegment - format.DataStart - 256 - 2*format.Line // in a new log's first segment
)

var gapScripts = map[string]func(*script){
	"in the middle":     func(s *script) { s.add(50).skip(60).add(50) },
	"at the end":        func(s *script) { s.add(5).skip(7) },
	"in a new log":      func(s *script) { s.skip(10) },
	"at the front":      func(s *script) { s.skip(far).add(50) },
	"in an emptied log": func(s *script) { s.add(5).front(6).skip(9) },
	"repeated":          func(s *script) { s.add(2).skip(5).skip(5).skip(far).add(1).skip(far + 2).skip(2 * far) },
	"about 32 bits wide": func(s *script) {
		s.add(1).skip(2 + math.MaxUint32).add(1).skip(s.next + 1<<32).add(1).skip(s.next + 1<<31 - 3).add(9)
	},
	"up to the last indexes": func(s *script) { s.add(3).skip(math.MaxUint64 - 60).add(50) },
	"in a full segment":      func(s *script) { s.addSized(roomLeft).skip(5).add(2) },
	"that fills a segment":   func(s *script) { s.addSized(roomLeft - 128).skip(5).addSized(96).skip(9).addSized(32) },
	"before a large record":  func(s *script) { s.add(1).skip(5).addSized(3 * smallSegment) },
	"cut from the front":     func(s *script) { s.add(5).skip(far).add(5).front(20).front(30) },
	"last, cut from front":   func(s *script) { s.add(5).skip(far).front(20) },
	"dropped from the front": func(s *script) { s.add(5).skip(20).front(20).add(1).skip(30).add(1).front(30) },
	"cut from the back":      func(s *script) { s.add(5).skip(far).add(50).back(20) },
	"last, cut from back":    func(s *script) { s.add(5).skip(30).back(20).add(2) },
	"dropped from the back":  func(s *script) { s.add(5).skip(20).add(1).back(6).add(20) },
	"cut from both ends":     func(s *script) { s.add(5).skip(30).add(5).front(10).back(20) },
	"cut to nothing":         func(s *script) { s.add(5).skip(30).add(5).front(10).back(10) },
	"next to another":        func(s *script) { s.add(5).skip(far).add(1).back(far).skip(2 * far).add(1).back(2 * far).skip(3 * far) },
	"over segments":          func(s *script) { s.add(1).skip(far).add(1).back(far).skip(far + 5).addSized(smallSegment) },
	"reset":                  func(s *script) { s.add(5).skip(30).reset(10).add(1).skip(20).add(1).reset(3) },
}

func TestGaps(t *testing.T) {
	for _, c := range []struct {
		name, force      string
		closed, buffered bool
	}{{"closed", "", true, false}, {"killed", "", false, false}, {"killed on forced pmem", "1", false, false}, {"killed with a buffer", "1", false, true}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if !testenv.WithForce(t, c.force) {
				return
			}
			for name, run := range gapScripts {
				t.Run(name, func(t *testing.T) { checkGaps(t, run, c.closed, c.buffered) })
			}
		})
	}
}

func checkGaps(t *testing.T, run func(*script), closed, buffered bool) {
	root, opts := testenv.MemDir(t), wal.Options{}
	dir, copied := filepath.Join(root, "log"), filepath.Join(root, "copy")
	if buffered {
		opts.BufferPath, opts.BufferSize = filepath.Join(root, "buffer"), smallSegment
	}
	writeLog(t, dir, walfile.Auto, nil)
	reader := openLog(t, dir, wal.Options{ReadOnly: true})
	log := openDoomedWith(t, dir, opts)
	s := newScript(t, log.Log)
	run(s)
	require.NoError(t, log.Backup(t.Context(), copied, nil))
	for _, l := range []*wal.Log{log.Log, reader, openCopy(t, copied)} {
		requireHolds(t, s.contents, readThrough(t, l))
		requireSegmentsCover(t, l, s.contents)
	}
	if closed {
		require.NoError(t, log.Close())
	}
	log.crash()
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.Equal(t, wal.Report{First: s.first, Next: s.next, LostFrom: s.next, LostTo: s.next, Gaps: between(s.first, s.next, s.indexes())}, report)
	requireHolds(t, requireWhole(t, dir, s.contents), readThrough(t, reader))
}

// requireSegmentsCover checks that the segments' indexes join up, and that each record is in the file that claims it.
func requireSegmentsCover(t *testing.T, log *wal.Log, want contents) {
	t.Helper()
	segments, next := log.Segments(), want.first
	for i, s := range segments {
		require.Equal(t, next, s.First)
		require.LessOrEqual(t, s.First, s.Next)
		require.Equal(t, i < len(segments)-1, s.Sealed)
		next = s.Next
		content := contentOf(t, s.Path)
		for index, data := range want.records {
			require.True(t, !s.Sealed || index < s.First || index >= s.Next || bytes.Contains(content, data), "record %d", index)
		}
	}
	require.True(t, len(segments) == 0 || next == want.next)
}

func TestSkipRefuses(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, wal.Options{})
	s := newScript(t, log).add(3)
	require.ErrorIs(t, log.Skip(3), fs.ErrInvalid)
	require.ErrorIs(t, log.Skip(0), fs.ErrInvalid)
	require.ErrorIs(t, openLog(t, dir, wal.Options{ReadOnly: true}).Skip(9), wal.ErrReadOnly)

	s.skip(math.MaxUint64 - 1).add(1)
	_, err := log.Append(nil)
	require.ErrorIs(t, err, wal.ErrTooLarge)
	s.back(10).skip(math.MaxUint64)
	_, err = log.Append(nil)
	require.ErrorIs(t, err, wal.ErrTooLarge)
	_, err = log.Read(4)
	require.ErrorIs(t, err, wal.ErrGap)
	require.NotErrorIs(t, err, wal.ErrNotFound)

	require.NoError(t, log.Close())
	require.ErrorIs(t, log.Skip(math.MaxUint64), wal.ErrClosed)
	requireHolds(t, s.contents, readStored(t, dir))
}

func TestSkipCommitsEarlierAppends(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	_, err := log.AppendAsync(numbered(1), numbered(2))
	require.NoError(t, errors.Join(err, log.Skip(9), log.WaitDurable(t.Context(), 8)))
	requireHolds(t, contents{first: 1, next: 9, records: map[uint64][]byte{1: numbered(1), 2: numbered(2)}}, readThrough(t, log))
}

// followOverGap follows a log with record 1 while change skips to far and appends one more.
func followOverGap(t *testing.T, log *wal.Log, change func()) {
	records, ended := startFollower(t.Context(), log, 1)
	beyond, _ := startFollower(t.Context(), log, far)
	_, inside := startFollower(t.Context(), log, 50)
	require.EqualValues(t, 1, receive(t, records).Index)
	change()
	require.Equal(t, &wal.GapError{First: 2, Next: far}, receive(t, ended))
	require.Equal(t, &wal.GapError{First: 2, Next: far}, receive(t, inside))
	require.Equal(t, wal.Record{Index: far, Data: numbered(far)}, receive(t, beyond))
}

func TestFollowerIsToldOfAGap(t *testing.T) {
	s := newScript(t, openLog(t, testenv.MemDir(t), wal.Options{})).add(1)
	followOverGap(t, s.log, func() { s.skip(far).add(1) })
}

func TestFollowerInAnotherProcessIsToldOfAGap(t *testing.T) {
	if dir := os.Getenv(victimDirVar); dir != "" {
		s, input := newScript(t, openLog(t, dir, wal.Options{})).add(1), bufio.NewScanner(os.Stdin)
		for fmt.Println(victimStarted); input.Scan(); {
			s.skip(far).add(1)
		}
		return
	}
	dir := testenv.MemDir(t)
	writer := startChild(t, t.Name(), victimDirVar+"="+dir)
	writer.expect(t, victimStarted)
	followOverGap(t, openLog(t, dir, wal.Options{ReadOnly: true}), func() {
		_, err := fmt.Fprintln(writer.Input)
		require.NoError(t, err)
	})
	require.NoError(t, errors.Join(writer.Input.Close(), writer.Wait()))
}

func TestRepairOfALogWithGaps(t *testing.T) {
	for name, c := range map[string]struct {
		index  uint64
		within int64
		next   uint64
	}{
		"before a gap": {5, 40, 5}, "the gap's record": {20, -20, 6}, "just after a gap": {20, 40, 20}, "between gaps": {22, 40, 22},
	} {
		t.Run(name, func(t *testing.T) {
			dir := testenv.MemDir(t)
			s := newScript(t, openLog(t, dir, wal.Options{})).add(5).skip(20).add(5).skip(far).add(5).skip(2 * far)
			require.NoError(t, s.log.Close())
			path, offset := placeOf(t, dir, numbered(c.index))
			xorByte(t, path, offset+c.within, 1)
			report, err := wal.Repair(t.Context(), dir, nil)
			s.bound(err, 1, c.next)
			require.Equal(t, spans(c.next, 2*far), report.Lost)
			require.ElementsMatch(t, between(1, c.next, s.indexes()), report.Gaps)
			requireWhole(t, dir, s.contents)
		})
	}
}

// The control file alone holds such a gap, so passing it says nothing of its segment.
func TestALostSegmentThatHoldsOnlyTheEndOfAGap(t *testing.T) {
	for name, c := range map[string]struct {
		prepare     func(*testing.T, *wal.Log)
		first, next uint64 // before the gap
	}{
		"the only one": {func(t *testing.T, log *wal.Log) { require.NoError(t, log.TruncateFront(6)) }, 6, 6},
		"the gap was truncated": {func(t *testing.T, log *wal.Log) {
			require.NoError(t, errors.Join(log.Skip(20), log.TruncateFront(20)))
		}, 20, 20},
		"a later one": {func(t *testing.T, log *wal.Log) {
			_, err := log.Append(make([]byte, smallSegment))
			require.NoError(t, errors.Join(err, log.TruncateBack(6)))
		}, 1, 6},
	} {
		for _, salvages := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/salvage=%t", name, salvages), func(t *testing.T) {
				dir := testenv.MemDir(t)
				log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
				appendNumbered(t, log, 5)
				c.prepare(t, log)
				require.NoError(t, errors.Join(log.Skip(20), log.Close()))
				paths := segmentPaths(t, dir)
				require.NoError(t, os.Remove(paths[len(paths)-1]))

				var report wal.Report
				var err error
				next := c.next
				if salvages {
					report, err = wal.Salvage(t.Context(), dir, nil, nil)
					next = 20
				} else {
					report, err = wal.Repair(t.Context(), dir, nil)
				}
				require.NoError(t, err)
				require.NotEmpty(t, report.Damage)
				require.Equal(t, next, report.Next)
				log = openLog(t, dir, wal.Options{})
				require.Equal(t, [2]uint64{c.first, next}, boundsOf(log))
				require.Equal(t, next+1, appendNumbered(t, log, 1))
				require.NoError(t, log.Close())
				requireFlawless(t, dir)
			})
		}
	}
}
