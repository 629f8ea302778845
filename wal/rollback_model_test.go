package wal_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

var rollbackSeeds = flag.Uint64("rollback-seeds", 12, "how many histories TestBackupsRestoresAndRepairs plays")

// lineOfLogs is a log that is backed up, restored and damaged, so that its copies come to have several histories.
type lineOfLogs struct {
	*rand.Rand
	t         *testing.T
	root, dir string
	made      int
	// wrote is the log's history: each record that it has acknowledged and not cut, by index.
	wrote map[uint64]string
	// owed is what it must hold unless it says that it is rolled back.
	owed   map[uint64]string
	copies []*copyOfLine
	// truncatedTo is where TruncateFront last moved the first index.
	truncatedTo uint64
	// crashedAt is the log's next index if it is a copy of files that nothing has written since, or else 0.
	crashedAt uint64
	// packing draws compressions, keys and batches. It is nil for a plain log.
	packing *rand.Rand
	keyed   bool
}

type copyOfLine struct {
	dir    string
	backup bool
	wrote  map[uint64]string
	owed   map[uint64]string
}

func (m *lineOfLogs) newDir() string {
	m.made++
	return filepath.Join(m.root, fmt.Sprint(m.made))
}

func dropFrom(records map[uint64]string, next uint64) {
	maps.DeleteFunc(records, func(index uint64, _ string) bool { return index >= next })
}

// write opens the log for a few changes, and may copy its files meanwhile, as a snapshot does.
func (m *lineOfLogs) write() {
	options := wal.Options{SegmentSize: smallSegment}
	if m.packing != nil {
		options = withPacking(options, m.packing.IntN(packings), m.keyed)
	}
	log := openLog(m.t, m.dir, options)
	m.crashedAt = 0
	for range m.IntN(6) {
		first, next := log.Bounds()
		index := first + m.Uint64N(next-first+1)
		switch n := m.IntN(16); {
		case n < 11:
			appendBatch(m.t, log, m.newBatch(next))
		case n < 12:
			index = min(index, first+2)
			require.NoError(m.t, log.TruncateFront(index))
			if index > first {
				m.truncatedTo = index
			}
			maps.DeleteFunc(m.owed, func(i uint64, _ string) bool { return i < index })
		case n < 13:
			require.NoError(m.t, log.TruncateBack(index))
			dropFrom(m.wrote, index)
			dropFrom(m.owed, index)
		case n < 14:
			require.NoError(m.t, log.Skip(next+2))
		default:
			require.NoError(m.t, log.Skip(next+1)) // which ends the preparing of a segment
			m.copyFiles()
		}
	}
	require.NoError(m.t, log.Close())
}

func (m *lineOfLogs) newBatch(next uint64) [][]byte {
	batch := make([][]byte, 1)
	if m.packing != nil {
		batch = make([][]byte, 1+m.packing.IntN(4))
	}
	for i := range batch {
		m.made++
		data := pattern(fmt.Sprintf("%011d;", m.made), []int{12, 96, 96, 9000, 20000}[m.IntN(5)])
		copy(data[12:], noise(m.made, len(data)/2))
		batch[i], m.wrote[next], m.owed[next] = data, labelOf(data), labelOf(data)
		next++
	}
	return batch
}

func (m *lineOfLogs) copyFiles() {
	c := &copyOfLine{dir: m.newDir(), wrote: maps.Clone(m.wrote), owed: maps.Clone(m.owed)}
	require.NoError(m.t, testenv.CopyLive(c.dir, m.dir))
	m.copies = append(m.copies, c)
}

func (m *lineOfLogs) pickCopy() *copyOfLine {
	if len(m.copies) == 0 {
		return new(copyOfLine)
	}
	return m.copies[m.IntN(len(m.copies))]
}

func (m *lineOfLogs) update() {
	c, before := m.pickCopy(), held{}
	if c.backup {
		before = heldIn(m.t, c.dir)
	} else {
		c = &copyOfLine{dir: m.newDir(), backup: true}
		m.copies = append(m.copies, c)
	}
	wasHistory := before.next != 0 && kindOf(m.t, c.dir) == wal.BackupHistory
	source := openLog(m.t, m.dir, wal.Options{ReadOnly: true})
	defer source.Close()
	err := source.Backup(m.t.Context(), c.dir, &wal.BackupOptions{Update: true, History: m.IntN(4) == 0})
	got := heldIn(m.t, c.dir)
	m.t.Logf("update %s from [%d, %d) to [%d, %d): %v", c.dir, before.first, before.next, got.first, got.next, err)
	if err != nil {
		require.True(m.t, errors.Is(err, fs.ErrInvalid) || errors.Is(err, wal.ErrNotFound), "%v", err)
		require.Equal(m.t, before, got)
		return
	}
	for index, label := range got.records {
		require.Equal(m.t, m.wrote[index], label, "the backup has a record %d that its source did not write", index)
	}
	for index, label := range heldIn(m.t, m.dir).records {
		_, had := before.records[index]
		require.True(m.t, got.records[index] == label || !had && index < before.first, "the backup lacks record %d", index)
	}
	for index, label := range before.records {
		if wasHistory && m.wrote[index] == label {
			require.Contains(m.t, got.records, index, "the history has lost a record")
		}
	}
	c.wrote = maps.Clone(m.wrote)
}

func (m *lineOfLogs) restore() {
	c := m.pickCopy()
	if c.dir == "" {
		return
	}
	m.t.Log("restore", c.dir)
	m.dir, m.wrote = m.newDir(), maps.Clone(c.wrote)
	if c.backup && m.IntN(2) == 0 {
		source := openLog(m.t, c.dir, wal.Options{ReadOnly: true})
		require.NoError(m.t, errors.Join(source.Backup(m.t.Context(), m.dir, nil), source.Close()))
	} else {
		require.NoError(m.t, os.CopyFS(m.dir, os.DirFS(c.dir)))
	}
	m.truncatedTo, m.crashedAt = 0, 0
	if !c.backup { // nothing can tell a copy of a log's files from the log
		m.owed, m.crashedAt = maps.Clone(c.owed), heldIn(m.t, m.dir).next
	}
}

func (m *lineOfLogs) damage() {
	records := heldIn(m.t, m.dir).records
	if len(records) == 0 {
		return
	}
	index := slices.Sorted(maps.Keys(records))[max(0, len(records)-1-m.IntN(1+m.IntN(len(records))))]
	unit := unitOf(unitsIn(m.t, segmentPaths(m.t, m.dir)), index, []byte(records[index]))
	if m.IntN(4) == 0 {
		require.NoError(m.t, os.Remove(unit.path))
	} else {
		xorByte(m.t, unit.path, unit.from, 1)
	}
	var report wal.Report
	var err error
	c := m.pickCopy()
	if m.IntN(3) == 0 {
		report, err = wal.Repair(m.t.Context(), m.dir, nil)
	} else if c.dir != "" && m.IntN(2) == 0 {
		report, err = wal.Salvage(m.t.Context(), m.dir, nil, &wal.SalvageOptions{From: []string{c.dir}})
	} else {
		report, err = wal.Salvage(m.t.Context(), m.dir, nil, nil)
	}
	require.NoError(m.t, err)
	m.t.Logf("damage %d: lost %v, healed %v, kept in %s", index, report.Lost, report.Healed, report.Kept)
	dropFrom(m.wrote, report.Next)
	m.adopt(c, report)
}

// heal salvages the undamaged log from a copy.
func (m *lineOfLogs) heal() {
	c := m.pickCopy()
	if c.dir == "" {
		return
	}
	before, marked := heldIn(m.t, m.dir), rolledBack(m.t, m.dir)
	report, err := wal.Salvage(m.t.Context(), m.dir, nil, &wal.SalvageOptions{From: []string{c.dir}})
	require.NoError(m.t, err)
	m.t.Logf("heal from %s: %v", c.dir, report.Healed)
	m.adopt(c, report)
	got := heldIn(m.t, m.dir)
	for index := range before.records {
		require.Contains(m.t, got.records, index)
	}
	for index := range got.records {
		_, had := before.records[index]
		require.Equal(m.t, !had, inRanges(report.Healed, index))
	}
	require.Equal(m.t, marked || got.next > before.next, rolledBack(m.t, m.dir))
	if len(report.Healed) > 0 {
		requireExactSizes(m.t, m.dir)
	}
}

// adopt notes what a salvage has taken from c. A copy of an open log's files is a crashed log, which cannot tell
// the records that its original went on to write from ones that it has lost.
func (m *lineOfLogs) adopt(c *copyOfLine, report wal.Report) {
	for index, label := range c.wrote {
		if _, known := m.wrote[index]; !known && m.crashedAt != 0 && index >= m.crashedAt && index < report.Next {
			m.wrote[index] = label
		}
		if inRanges(report.Healed, index) {
			require.GreaterOrEqual(m.t, index, m.truncatedTo, "a truncated record is back")
			m.owed[index] = label
		}
	}
}

func (m *lineOfLogs) check() {
	got := heldIn(m.t, m.dir)
	for index, label := range got.records {
		require.Equal(m.t, m.wrote[index], label)
	}
	if !rolledBack(m.t, m.dir) {
		require.Equal(m.t, m.owed, got.records, "it lacks something, and does not say so")
	} else if m.IntN(2) == 0 {
		require.NoError(m.t, wal.AcceptRollback(m.dir, nil))
		m.owed = got.records
	}
}

func TestBackupsRestoresAndRepairs(t *testing.T) {
	t.Parallel()
	// In the first three a restored log starts before its backup, and has other records where that starts. In the
	// last it comes from a backup that once held another history.
	seeds := []uint64{121, 201, 431, 597}
	// In these a backup ends inside a segment that the log has lost, has a gap that a restored log lacks, and has one
	// at the start of a segment that the log has healed.
	seeds = append(seeds, 74, 86, 111)
	plain := len(seeds)
	for seed := range *rollbackSeeds {
		seeds = append(seeds, seed)
	}
	for i, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m := &lineOfLogs{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, root: testenv.MemDir(t)}
			m.dir, m.wrote, m.owed = m.newDir(), map[uint64]string{}, map[uint64]string{}
			if i >= plain && seed%4 > 0 {
				m.packing, m.keyed = rand.New(rand.NewPCG(seed, 1)), seed%2 == 1
			}
			m.write()
			steps := []func(){m.write, m.write, m.write, m.write, m.update, m.update, m.update, m.update, m.copyFiles, m.restore, m.damage}
			// Healing joins in later, so that the seeds above keep their histories.
			for step := range 90 {
				if step == 60 {
					steps = append(steps, m.damage, m.damage, m.heal, m.heal, m.heal, m.heal)
				}
				steps[m.IntN(len(steps))]()
				m.check()
			}
		})
	}
}
