package wal_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// patient is a log that is about to be damaged.
type patient struct {
	*script
	dir    string
	doomed *doomedLog
}

func newPatient(t *testing.T, records int) patient {
	dir := testenv.MemDir(t)
	doomed := openDoomed(t, dir)
	return patient{newScript(t, doomed.Log).add(records), dir, doomed}
}

func (p patient) close() {
	require.NoError(p.t, p.log.Close())
	p.doomed.crash()
}

func (p patient) backUp() string {
	dst := filepath.Join(testenv.MemDir(p.t), "backup")
	require.NoError(p.t, p.log.Backup(p.t.Context(), dst, nil))
	return dst
}

func (p patient) flip(index uint64) {
	path, offset := placeOf(p.t, p.dir, p.records[index])
	xorByte(p.t, path, offset+format.HeaderSize, 1)
}

// inPage returns the records that have a byte in the page at the given offset.
func (p patient) inPage(path string, page int64) (r wal.Range) {
	for _, index := range p.indexes() {
		at, offset := placeOf(p.t, p.dir, p.records[index])
		if at == path && offset < page+pageSize && offset+format.HeaderSize+int64(len(p.records[index])) > page {
			r = wal.Range{First: cmp.Or(r.First, index), Next: index + 1}
		}
	}
	return r
}

// requireLoses checks that readers and Salvage lose these records and no others.
func (p patient) requireLoses(lost ...wal.Range) wal.Report {
	p.t.Helper()
	maps.DeleteFunc(p.records, func(index uint64, _ []byte) bool { return inRanges(lost, index) })
	read := readStored(p.t, p.dir)
	require.Equal(p.t, lost, read.damaged)
	require.Equal(p.t, p.indexes(), read.indexes())
	report := salvaged(p.t, p.dir, nil, wal.SalvageOptions{})
	require.Equal(p.t, lost, report.Lost)
	p.first = p.indexes()[0]
	requireWhole(p.t, p.dir, p.contents)
	return report
}

func TestOneBitCostsOneRecord(t *testing.T) {
	const count = 100_000
	p := newPatient(t, 20)
	_, err := p.log.Append(make([][]byte, count-20)...)
	require.NoError(t, err)
	backup := p.backUp()
	p.close()
	requireRest := func(wantTenth error) {
		log := openLog(t, p.dir, wal.Options{})
		_, err := log.Read(10)
		require.Equal(t, wantTenth, err)
		require.Equal(t, [2]uint64{1, count + 1}, boundsOf(backUp(t, log, nil)))
		require.NoError(t, log.Close())
		requireFlawless(t, p.dir)
	}

	p.flip(10)
	report := salvaged(t, p.dir, nil, wal.SalvageOptions{From: []string{backup}})
	require.Equal(t, [2][]wal.Range{nil, spans(10, 11)}, [2][]wal.Range{report.Lost, report.Healed})
	requireRest(nil)

	p.flip(10)
	path := segmentPaths(t, p.dir)[0]
	damaged := contentOf(t, path)
	report = salvaged(t, p.dir, nil, wal.SalvageOptions{})
	require.Equal(t, [2][]wal.Range{spans(10, 11), nil}, [2][]wal.Range{report.Lost, report.Healed})
	requireUnchanged(t, filepath.Join(report.Kept, filepath.Base(path)), damaged)
	requireRest(&wal.GapError{First: 10, Next: 11})
}

func TestOldestSegmentIsLost(t *testing.T) {
	p := newPatient(t, 140)
	oldest := p.log.Segments()[0]
	p.close()
	require.NoError(t, os.Remove(oldest.Path))
	require.Equal(t, oldest.Next, p.requireLoses(wal.Range{First: 1, Next: oldest.Next}).First)
}

func TestFirstRecordOfTheLastSegmentIsDamaged(t *testing.T) {
	p := newPatient(t, 140)
	segments := p.log.Segments()
	index := segments[len(segments)-1].First
	p.close()
	p.flip(index)
	_, err := wal.Open(p.dir, nil)
	require.ErrorIs(t, err, wal.ErrCorrupt)
	p.requireLoses(wal.Range{First: index, Next: index + 1})
}

func TestZeroedBlockHasAnExtent(t *testing.T) {
	p := newPatient(t, 140)
	p.close()
	path := segmentPaths(t, p.dir)[1]
	lost := p.inPage(path, 5*pageSize)
	overwriteAt(t, path, 5*pageSize, make([]byte, pageSize))
	report, err := wal.Verify(t.Context(), p.dir, nil)
	require.NoError(t, err)
	require.Len(t, report.Damage, 1)
	require.Equal(t, []wal.Range{lost}, spans(report.Damage[0].Index, report.Damage[0].Next))
	log := openLog(t, p.dir, wal.Options{})
	for index := lost.First; index < lost.Next; index++ {
		var damage *wal.CorruptionError
		_, err := log.Read(index)
		require.ErrorAs(t, err, &damage)
		require.Equal(t, lost.Next, damage.Next)
	}
	require.NoError(t, log.Close())
	p.requireLoses(lost)
}

func TestPublishedEndShowsThatAKilledWritersTailIsDamaged(t *testing.T) {
	killed := func(t *testing.T) (p patient, lost wal.Range) {
		p = newPatient(t, 0)
		for range 100 {
			p.addSized(64)
		}
		p.doomed.crash()
		path := segmentPaths(t, p.dir)[0]
		lost = p.inPage(path, 2*pageSize)
		overwriteAt(t, path, 2*pageSize, make([]byte, pageSize))
		return p, lost
	}
	t.Run("in place", func(t *testing.T) {
		p, lost := killed(t)
		require.ErrorIs(t, openError(t, p.dir, wal.Options{}), wal.ErrCorrupt)
		report, err := wal.Verify(t.Context(), p.dir, nil)
		require.NoError(t, err)
		require.Equal(t, spans(lost.First, 101), report.Lost)
		p.requireLoses(lost)
	})
	t.Run("a copy's lock file is no evidence", func(t *testing.T) {
		p, lost := killed(t)
		require.Equal(t, lost.First, openLog(t, copyOfLog(t, p.dir), wal.Options{}).Recovery().Next)
	})
	t.Run("nor is one of an earlier epoch", func(t *testing.T) {
		p := newPatient(t, 10)
		p.back(5)
		p.doomed.crash()
		requireWhole(t, p.dir, p.contents)
	})
}

func TestSavedCursorAfterRepairAndSalvage(t *testing.T) {
	damaged := func() patient {
		p := newPatient(t, 100)
		require.NoError(t, p.log.SetMeta("cursor", []byte("101")))
		p.close()
		p.flip(20)
		p.flip(100)
		return p
	}
	report, err := wal.Repair(t.Context(), damaged().dir, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"indexes from 20 on will be given out again; check any that the meta holds"}, report.Warnings)

	p := damaged()
	require.Empty(t, p.requireLoses(spans(20, 21, 100, 101)...).Warnings)
	cursor, _ := openLog(t, p.dir, wal.Options{}).Meta("cursor")
	require.Equal(t, "101", string(cursor))
}

func TestUnreadablePage(t *testing.T) {
	for name, c := range map[string]struct {
		segment int
		page    int64
		costs   bool
	}{"old record": {0, 3 * pageSize, true}, "last segment's record": {1, 2 * pageSize, true}, "unused": {1, 14 * pageSize, false}} {
		for _, stop := range []string{"closed", "killed"} {
			t.Run(name+"/"+stop, func(t *testing.T) {
				p := newPatient(t, 55)
				if stop == "closed" {
					p.close()
				}
				p.doomed.crash()
				path := segmentPaths(t, p.dir)[c.segment]
				var lost []wal.Range
				if c.costs {
					lost = append(lost, p.inPage(path, c.page))
				}
				mountBadPages(t, p.dir).add(path, c.page)
				if stop == "killed" && c.segment > 0 {
					require.ErrorIs(t, openError(t, p.dir, wal.Options{}), syscall.EIO, "it is no torn tail")
				}
				report := p.requireLoses(lost...)
				require.Len(t, report.Damage, 1)
				require.ErrorIs(t, report.Damage[0], syscall.EIO)
			})
		}
	}
}

func TestSalvageRebuildsTheControlFile(t *testing.T) {
	for name, lose := range map[string]func(path string, older []byte) error{
		"removed": func(path string, _ []byte) error { return os.Remove(path) },
		"emptied": func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"stale":   func(path string, older []byte) error { return os.WriteFile(path, older, 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, 100)
			older := contentOf(t, filepath.Join(p.backUp(), "control"))
			p.add(100).back(190).skip(300).add(100)
			p.close()
			require.NoError(t, lose(filepath.Join(p.dir, "control"), older))
			report := salvaged(t, p.dir, nil, wal.SalvageOptions{})
			require.Empty(t, report.Lost)
			for _, doubt := range []string{"meta", "truncated", "buffer"} {
				require.Contains(t, fmt.Sprint(report.Warnings), doubt)
			}
			requireWhole(t, p.dir, p.contents)
		})
	}
}

func TestSalvageFindsANamedBufferWithoutTheControlFile(t *testing.T) {
	for name, run := range map[string]func(*script){
		"records":     func(s *script) { s.add(60) },
		"after a cut": func(s *script) { s.add(60).back(55).add(2) },
		"a last gap":  func(s *script) { s.add(60).back(55).skip(far) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, opts := testenv.MemDir(t), wal.Options{BufferPath: filepath.Join(testenv.MemDir(t), "buffer"), BufferSize: smallSegment}
			log := openDoomedWith(t, dir, opts)
			s := newScript(t, log.Log)
			run(s)
			log.crash()
			require.NoError(t, os.Remove(filepath.Join(dir, "control")))
			salvaged(t, dir, &opts, wal.SalvageOptions{})
			requireWhole(t, dir, s.contents)
		})
	}
}

// Each replaces records 6 to 10 by others of the same size, at the same places.
func TestAnotherHistoryHealsNothing(t *testing.T) {
	for name, fork := range map[string]func(p patient, atFive string) (other string){
		"TruncateBack": func(p patient, _ string) string {
			appendAll(p.t, p.log, slices.Repeat([][]byte{pattern("other", 96)}, 5))
			other := p.backUp()
			require.NoError(p.t, p.log.TruncateBack(6))
			return other
		},
		"restore": func(p patient, atFive string) string {
			log := openLog(p.t, atFive, wal.Options{})
			appendAll(p.t, log, slices.Repeat([][]byte{pattern("other", 96)}, 5))
			require.NoError(p.t, log.Close())
			return atFive
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, 5)
			other := fork(p, p.backUp())
			p.close()
			p.log = openLog(t, p.dir, wal.Options{})
			for range 5 {
				p.addSized(128)
			}
			p.close()
			p.flip(4)
			path, offset := placeOf(t, p.dir, p.records[7])
			overwriteAt(t, path, offset, make([]byte, 128))
			p.flip(10)
			report := salvaged(t, p.dir, nil, wal.SalvageOptions{From: []string{other}})
			require.Equal(t, spans(4, 5), report.Healed)
			require.Equal(t, spans(7, 8, 10, 11), report.Lost)
		})
	}
}

func TestDamageBeforeAWideGapCostsOnlyItsRecords(t *testing.T) {
	p := newPatient(t, 10)
	p.skip(far).add(5)
	p.close()
	p.flip(9)
	p.flip(10)
	require.Equal(t, spans(11, far), p.requireLoses(spans(9, 11)...).Gaps)
}

func TestDamagedBackupsHealTogether(t *testing.T) {
	p := newPatient(t, 140)
	one, another := p, p
	one.dir, another.dir = p.backUp(), p.backUp()
	gone := p.log.Segments()[1]
	p.close()
	one.flip(gone.First + 3)
	another.flip(gone.First + 7)
	require.NoError(t, errors.Join(os.Remove(segmentPaths(t, one.dir)[0]), os.Remove(gone.Path)))
	report := salvaged(t, p.dir, nil, wal.SalvageOptions{From: []string{one.dir, another.dir}})
	require.Equal(t, spans(gone.First, gone.Next), report.Healed)
	requireWhole(t, p.dir, p.contents)
}

func TestSalvageGoesOnWithoutALostBuffer(t *testing.T) {
	dir, buffer := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "buffer")
	log := openDoomedWith(t, dir, wal.Options{BufferPath: buffer})
	s := newScript(t, log.Log).add(60).skip(100).add(1)
	log.crash()
	require.NoError(t, os.Remove(buffer))
	_, err := openLog(t, dir, wal.Options{ReadOnly: true}).Read(101)
	require.ErrorIs(t, err, wal.ErrCorrupt)
	report := salvaged(t, dir, nil, wal.SalvageOptions{})
	require.Contains(t, fmt.Sprint(report.Warnings), "given out again")
	require.Contains(t, []uint64{100, 101}, report.Next, "only the last record may not have been flushed")
	requireWhole(t, dir, s.bound(nil, 1, report.Next).contents)
}

// Records 6 to 20 are cut, and stay in their segment after its seal.
func TestRecordsThatWereCutDoNotComeBack(t *testing.T) {
	p := newPatient(t, 20)
	backup := p.backUp()
	path, seal := placeOf(t, p.dir, p.records[6])
	p.back(6).addSized(smallSegment).add(20)
	next := p.log.Segments()[1]
	p.close()
	xorByte(t, path, seal+9, 1)
	require.NoError(t, os.Remove(next.Path))
	report := salvaged(t, p.dir, nil, wal.SalvageOptions{From: []string{backup}})
	require.Equal(t, spans(6, next.Next), report.Lost)
	maps.DeleteFunc(p.records, func(index uint64, _ []byte) bool { return inRanges(report.Lost, index) })
	requireWhole(t, p.dir, p.contents)
}

func TestSalvageRefuses(t *testing.T) {
	p, other := newPatient(t, 10), newPatient(t, 10).backUp()
	for _, dry := range []bool{true, false} {
		_, err := wal.Salvage(t.Context(), p.dir, nil, &wal.SalvageOptions{DryRun: dry})
		require.ErrorIs(t, err, wal.ErrLocked)
	}
	p.close()
	p.flip(3)
	before, missing := filesOf(t, p.dir), filepath.Join(p.dir, "missing")
	_, err := wal.Salvage(t.Context(), p.dir, nil, &wal.SalvageOptions{From: []string{other}})
	require.ErrorIs(t, err, fs.ErrInvalid)
	_, err = wal.Salvage(t.Context(), p.dir, nil, &wal.SalvageOptions{From: []string{missing}})
	require.ErrorContains(t, err, "cannot heal from "+missing)
	_, err = wal.Salvage(t.Context(), p.dir, &wal.Options{ReadOnly: true}, nil)
	require.ErrorIs(t, err, wal.ErrReadOnly)
	_, err = wal.Salvage(t.Context(), missing, nil, nil)
	require.ErrorIs(t, err, fs.ErrNotExist)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = wal.Salvage(ctx, p.dir, nil, nil)
	require.ErrorIs(t, err, context.Canceled)
	require.True(t, maps.EqualFunc(before, filesOf(t, p.dir), slices.Equal), "the files changed")
}

func TestABufferKeepsItsIndexesWithoutItsSegmentAndTheControlFile(t *testing.T) {
	dir := testenv.MemDir(t)
	opts := wal.Options{BufferPath: filepath.Join(testenv.MemDir(t), "buffer"), BufferSize: smallSegment}
	log := openDoomedWith(t, dir, opts)
	s := newScript(t, log.Log).add(3).addSized(smallSegment / 2).addSized(smallSegment / 2).add(3)
	segments := log.Segments()
	require.Greater(t, len(segments), 1)
	log.crash()
	require.NoError(t, os.Remove(filepath.Join(dir, "control")))
	require.NoError(t, os.Remove(segments[len(segments)-1].Path))
	require.Equal(t, s.next, salvaged(t, dir, &opts, wal.SalvageOptions{}).Next)
	requireFlawless(t, dir)
}
