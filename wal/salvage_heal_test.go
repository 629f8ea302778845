package wal_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// requireExactSizes checks LiveBytes of a copy of the log, also as its front is truncated, which goes by the indexes.
func requireExactSizes(t *testing.T, dir string) {
	t.Helper()
	copied := testenv.MemDir(t)
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	log := openLog(t, copied, withKeysFor(t, copied, wal.Options{}))
	defer log.Close()
	c := readThrough(t, log)
	var live int64
	for _, data := range c.records {
		live += format.RecordSize(len(data))
	}
	require.Equal(t, live, log.Stats().LiveBytes)
	for i, index := range c.indexes() {
		if i%7 == 1 {
			require.NoError(t, log.TruncateFront(index))
			require.Equal(t, live, log.Stats().LiveBytes, "from %d on", index)
		}
		live -= format.RecordSize(len(c.records[index]))
	}
}

func (p *patient) reopen() *script {
	p.doomed = openDoomed(p.t, p.dir)
	p.log = p.doomed.Log
	return p.script
}

func (p patient) healFrom(backups ...string) wal.Report {
	p.t.Helper()
	return salvaged(p.t, p.dir, nil, wal.SalvageOptions{From: backups})
}

func (p patient) removeSegmentOf(index uint64) {
	path, _ := placeOf(p.t, p.dir, p.records[index])
	require.NoError(p.t, os.Remove(path))
}

func TestAnEarlierLossIsHealed(t *testing.T) {
	for name, harm := range map[string]func(patient){
		"a record":              func(p patient) { p.flip(70) },
		"the first record":      func(p patient) { p.flip(1) },
		"the last record":       func(p patient) { p.flip(140) },
		"a segment":             func(p patient) { p.removeSegmentOf(70) },
		"the first segment":     func(p patient) { p.removeSegmentOf(1) },
		"the last segment":      func(p patient) { p.removeSegmentOf(140) },
		"the last two segments": func(p patient) { p.removeSegmentOf(140); p.removeSegmentOf(100) },
		"every segment": func(p patient) {
			for _, path := range segmentPaths(p.t, p.dir) {
				require.NoError(p.t, os.Remove(path))
			}
		},
	} {
		for _, killed := range []bool{false, true} {
			for _, written := range []int{0, 1, 100} {
				t.Run(fmt.Sprintf("%s/killed %t/%d written", name, killed, written), func(t *testing.T) {
					p := newPatient(t, 140)
					backup := p.backUp()
					if !killed {
						p.close()
					}
					p.doomed.crash()
					harm(p)
					lost := p.healFrom().Lost
					require.NotEmpty(t, lost)
					if written > 0 {
						p.reopen().add(written)
						p.close()
					}
					report := p.healFrom(backup)
					require.Equal(t, lost, report.Healed)
					require.Empty(t, report.Lost)
					require.Empty(t, report.Gaps)
					require.True(t, rolledBack(t, p.dir), "only accepting clears it")
					requireExactSizes(t, p.dir)
					requireWhole(t, p.dir, p.contents)
				})
			}
		}
	}
}

func TestHealingAnAcceptedLossIsNoRollback(t *testing.T) {
	p := newPatient(t, 140)
	backup := p.backUp()
	p.close()
	p.flip(70)
	p.healFrom()
	require.NoError(t, wal.AcceptRollback(p.dir, nil))
	require.Equal(t, spans(70, 71), p.healFrom(backup).Healed)
	require.False(t, rolledBack(t, p.dir))
}

func TestAnEarlierLossIsHealedInParts(t *testing.T) {
	for _, index := range []uint64{1, 70, 140} {
		t.Run(fmt.Sprint(index), func(t *testing.T) {
			p := newPatient(t, 0)
			for range 140 {
				p.add(1)
			}
			whole, part := p.backUp(), filepath.Join(testenv.MemDir(t), "part")
			p.close()
			p.removeSegmentOf(index)
			lost := p.healFrom().Lost[0]
			middle := lost.First + 3
			source := openLog(t, whole, wal.Options{ReadOnly: true})
			require.NoError(t, source.Backup(t.Context(), part, &wal.BackupOptions{Next: middle}))

			report := p.healFrom(part)
			require.Equal(t, spans(lost.First, middle), report.Healed)
			require.Equal(t, spans(middle, lost.Next), report.Gaps)
			requireExactSizes(t, p.dir)
			p.reopen().add(50)
			p.close()
			require.Equal(t, spans(middle, lost.Next), p.healFrom(whole).Healed)
			requireExactSizes(t, p.dir)
			requireWhole(t, p.dir, p.contents)
		})
	}
}

func TestALostLastSegmentIsHealed(t *testing.T) {
	zero := func(from int64) func(string) error {
		return func(path string) error {
			overwriteAt(t, path, from, make([]byte, smallSegment-from))
			return nil
		}
	}
	for name, lose := range map[string]func(path string) error{
		"missing":        os.Remove,
		"emptied":        func(path string) error { return os.Truncate(path, 0) },
		"cut short":      func(path string) error { return os.Truncate(path, 2*pageSize) },
		"zeroed":         zero(0),
		"records zeroed": zero(format.DataStart),
	} {
		for _, stop := range []string{"closed", "restored", "killed", "killed without a published end"} {
			for _, count := range []int{10, 140} {
				t.Run(fmt.Sprint(name, "/", stop, "/", count), func(t *testing.T) {
					p := newPatient(t, count)
					if stop == "restored" { // from a backup of a later epoch than its records'
						p.close()
						p.reopen()
					}
					backup := p.backUp()
					switch stop {
					case "closed":
						p.close()
					case "restored":
						p.dir = p.backUp()
						require.NoError(t, wal.AcceptRollback(p.dir, nil))
						p.reopen()
						p.close()
					case "killed":
						p.doomed.crash()
					default:
						p.doomed.crash()
						require.NoError(t, os.Remove(filepath.Join(p.dir, format.LockName)))
					}
					path, _ := placeOf(t, p.dir, p.records[p.next-1])
					require.NoError(t, lose(path))
					report := p.healFrom(backup)
					require.Empty(t, report.Lost)
					require.Len(t, report.Healed, 1)
					require.Equal(t, [2]uint64{p.next, p.next}, [2]uint64{report.Healed[0].Next, report.Next})
					// A crashed log may have had more than anything shows, unless all of the file is there.
					certain := stop == "closed" || stop == "restored" || stop == "killed" && name == "records zeroed"
					require.Equal(t, !certain, rolledBack(t, p.dir))
					requireExactSizes(t, p.dir)
					requireWhole(t, p.dir, p.contents)
				})
			}
		}
	}
}

func TestWhatWasNotLostIsNotHealed(t *testing.T) {
	for name, change := range map[string]func(p *patient){
		"a skip at the end":    func(p *patient) { p.reopen().back(100).skip(141) },
		"a skip in the middle": func(p *patient) { p.reopen().back(100).skip(141).addSized(smallSegment) },
		"a truncated front":    func(p *patient) { p.reopen().front(100) },
		"a repair and a skip": func(p *patient) {
			p.flip(100)
			_, err := wal.Repair(p.t.Context(), p.dir, nil)
			p.bound(err, 1, 100)
			p.reopen().skip(141)
		},
		"a loss that was cut": func(p *patient) {
			p.removeSegmentOf(140)
			p.reopenAfter(p.healFrom()).back(100).skip(141).addSized(smallSegment)
		},
		"a loss that was truncated": func(p *patient) {
			p.flip(1)
			p.reopenAfter(p.healFrom()).front(5)
		},
		"indexes that were given out again and lost": func(p *patient) {
			p.reopen().back(130).addSized(128).addSized(128)
			p.close()
			p.flip(130)
			p.flip(131)
			p.reopenAfter(p.healFrom())
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, 140)
			backup := p.backUp()
			p.close()
			change(&p)
			p.close()
			require.Empty(t, p.healFrom(backup).Healed)
			requireWhole(t, p.dir, p.contents)
		})
	}
}

// reopenAfter opens a log that has lost what the report says.
func (p *patient) reopenAfter(report wal.Report) *script {
	maps.DeleteFunc(p.records, func(index uint64, _ []byte) bool { return inRanges(report.Lost, index) })
	p.first = report.First
	return p.reopen()
}

func TestTheFrontIsHealedOnlyAsFarAsItWasLost(t *testing.T) {
	p := newPatient(t, 140)
	backup := p.backUp()
	p.front(10)
	p.close()
	for _, index := range []uint64{10, 70, 11} {
		p.flip(index)
		p.healFrom()
	}
	withoutCopies := copyOfLog(t, p.dir)
	kept, err := filepath.Glob(filepath.Join(withoutCopies, "salvage-*"))
	for _, dir := range kept {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	require.NoError(t, err)
	report := salvaged(t, withoutCopies, nil, wal.SalvageOptions{From: []string{backup}})
	require.Equal(t, spans(70, 71), report.Healed)
	require.Contains(t, fmt.Sprint(report.Warnings), "moved the first index")

	require.Equal(t, spans(10, 12, 70, 71), p.healFrom(backup).Healed)
	requireExactSizes(t, p.dir)
	requireWhole(t, p.dir, p.contents)
}

func TestABackupDoesNotKeepAGapThatItsLogHasHealed(t *testing.T) {
	for _, history := range []bool{false, true} {
		for _, index := range []uint64{70, 140} {
			t.Run(fmt.Sprint(history, index), func(t *testing.T) {
				p, gapped := newPatient(t, 140), filepath.Join(testenv.MemDir(t), "gapped")
				update := func() error {
					return p.log.Backup(t.Context(), gapped, &wal.BackupOptions{Update: true, History: history})
				}
				whole := p.backUp()
				p.close()
				p.removeSegmentOf(index)
				p.healFrom()
				p.reopen().add(5)
				require.NoError(t, update())
				p.close()
				p.healFrom(whole)

				p.reopen().add(5)
				before := filesOf(t, gapped)
				err := update()
				require.ErrorIs(t, err, fs.ErrInvalid)
				require.ErrorContains(t, err, "salvage it from the log")
				require.Equal(t, before, filesOf(t, gapped))
				salvaged(t, gapped, nil, wal.SalvageOptions{From: []string{p.dir}})
				require.NoError(t, update())
				requireFlawless(t, gapped)
				requireHolds(t, p.contents, readStored(t, gapped))
			})
		}
	}
}

func TestAWholePackHealsWhatACutLeftOfIt(t *testing.T) {
	for name, goesOn := range map[string]bool{"at the end": false, "in the middle": true} {
		t.Run(name, func(t *testing.T) {
			dir, backup := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "backup")
			log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, Compression: wal.S2})
			records := lines("packed", 10)
			appendBatch(t, log, records)
			require.NoError(t, log.Backup(t.Context(), backup, nil))
			require.NoError(t, log.TruncateBack(5))
			if goesOn {
				appendBatch(t, log, lines("later", 3))
			}
			want := readThrough(t, log)
			require.NoError(t, log.Close())
			pack := unitsIn(t, segmentPaths(t, dir))[0]
			xorByte(t, pack.path, pack.from+format.HeaderSize+format.TallySize+30, 1)
			report := salvaged(t, dir, nil, wal.SalvageOptions{From: []string{backup}})
			require.Equal(t, spans(1, 5), report.Healed)
			requireWhole(t, dir, want)
		})
	}
}

func TestAPackThatWasCutProvesTheRecordsBeforeIt(t *testing.T) {
	dir, backup := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "backup")
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, Compression: wal.S2})
	appendBatch(t, log, lines("first", 10))
	appendBatch(t, log, lines("second", 10))
	require.NoError(t, log.Backup(t.Context(), backup, nil))
	require.NoError(t, log.TruncateBack(15))
	appendBatch(t, log, lines("third", 10))
	want := readThrough(t, log)
	require.NoError(t, log.Close())
	require.NoError(t, os.Remove(filepath.Join(dir, "control"))) // and with it the lineage
	salvaged(t, dir, nil, wal.SalvageOptions{})
	pack := unitsIn(t, segmentPaths(t, dir))[0]
	overwriteAt(t, pack.path, pack.from, make([]byte, format.HeaderSize+format.TallySize+30))
	report := salvaged(t, dir, nil, wal.SalvageOptions{From: []string{backup}})
	require.Equal(t, spans(1, 11), report.Healed)
	requireWhole(t, dir, want)
}

func TestALostFrontInsideAPackIsHealed(t *testing.T) {
	dir, backup := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "backup")
	log := openLog(t, dir, keyed())
	records := lines("line", 8)
	appendBatch(t, log, records[:4])
	appendBatch(t, log, records[4:])
	require.NoError(t, log.TruncateFront(3))
	require.NoError(t, log.Backup(t.Context(), backup, nil))
	require.NoError(t, log.Close())
	damaged := unitsIn(t, segmentPaths(t, dir))[0]
	xorByte(t, damaged.path, damaged.to-1, 1)

	require.Equal(t, spans(3, 5), salvaged(t, dir, nil, wal.SalvageOptions{}).Lost)
	require.Equal(t, spans(3, 5), salvaged(t, dir, nil, wal.SalvageOptions{From: []string{backup}}).Healed)
	log = openLog(t, dir, keyed())
	require.Equal(t, [2]uint64{3, 9}, boundsOf(log))
	for i, want := range records[2:] {
		got, err := log.Read(uint64(i) + 3)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	require.Equal(t, liveBytes(records[2:]), log.Stats().LiveBytes)
}
