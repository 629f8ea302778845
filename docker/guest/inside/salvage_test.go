//go:build inguest && linux

package inside

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestSalvage(t *testing.T) {
	root := setting(t, "PMEM_DIR")
	for _, state := range []string{"closed", "crashed"} {
		t.Run("a poisoned record of a "+state+" log", func(t *testing.T) {
			dir := writeLog(t, root, state == "crashed")
			lost := poisonRecord(t, dir, poisonedLogEnd/2)
			report := salvage(t, dir, nil)
			require.Equal(t, []wal.Range{lost}, report.Lost)
			checkSalvaged(t, dir, lost)
		})
		t.Run("a poisoned unused page of a "+state+" log", func(t *testing.T) {
			dir := writeLog(t, root, state == "crashed")
			path, end := locate(t, dir, poisonedLogEnd-1)
			poison(t, path, end+2*page)
			require.Empty(t, salvage(t, dir, nil).Lost)
			checkSalvaged(t, dir, wal.Range{})
		})
	}
	t.Run("a poisoned record and a backup", func(t *testing.T) {
		dir, backup := writeLog(t, root, false), filepath.Join(newDir(t, root), "backup")
		l, err := wal.Open(dir, &wal.Options{ReadOnly: true})
		require.NoError(t, err)
		require.NoError(t, l.Backup(t.Context(), backup, nil))
		require.NoError(t, l.Close())
		lost := poisonRecord(t, dir, poisonedLogEnd/2)
		report := salvage(t, dir, &wal.SalvageOptions{From: []string{backup}})
		require.Empty(t, report.Lost)
		require.Equal(t, []wal.Range{lost}, report.Healed)
		checkSalvaged(t, dir, wal.Range{})
	})
}

// poisonRecord poisons the page in which a record ends, and returns the records that have bytes there.
func poisonRecord(t *testing.T, dir string, index uint64) wal.Range {
	const headerSize = 32
	path, last := locate(t, dir, index)
	from, hit := last-last%page, wal.Range{First: index, Next: index}
	for i := uint64(1); i < poisonedLogEnd; i++ {
		if _, end := locate(t, dir, i); end >= from && end+1-int64(len(payload(i)))-headerSize < from+page {
			hit = wal.Range{First: min(hit.First, i), Next: i + 1}
		}
	}
	poison(t, path, last)
	return hit
}

func salvage(t *testing.T, dir string, how *wal.SalvageOptions) wal.Report {
	report, err := wal.Salvage(t.Context(), dir, logOptions(walfile.Auto), how)
	require.NoError(t, err)
	require.NotEmpty(t, report.Damage)
	require.ErrorIs(t, report.Damage[0], unix.EIO)
	require.Equal(t, []uint64{1, poisonedLogEnd}, []uint64{report.First, report.Next})
	return report
}

// checkSalvaged appends, through a mapping, over the place where an unused page was poisoned, and reads every index.
func checkSalvaged(t *testing.T, dir string, gap wal.Range) {
	const end = poisonedLogEnd + 10
	l, err := wal.Open(dir, logOptions(walfile.Auto))
	require.NoError(t, err)
	require.Equal(t, walfile.PmemDrain, l.Stats().Method)
	for index := uint64(poisonedLogEnd); index < end; index++ {
		appendRange(t, l, index, index+1, 0)
	}
	for index := uint64(1); index < end; index++ {
		data, err := l.Read(index)
		if index >= gap.First && index < gap.Next {
			require.ErrorIs(t, err, wal.ErrGap)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, payload(index), data)
	}
	require.NoError(t, l.Close())
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.Empty(t, report.Damage)
}
