package wal_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// halfway returns options under which a backup calls do once, with half of the log copied.
func halfway(do func()) *wal.BackupOptions {
	var once sync.Once
	return &wal.BackupOptions{Workers: 1, Progress: func(done, total int64) {
		if done > total/2 {
			once.Do(do)
		}
	}}
}

func partialsOf(t *testing.T, dst string) []string {
	paths, err := filepath.Glob(dst + ".*.partial")
	require.NoError(t, err)
	return paths
}

func TestBackupRemovesWhatAKilledOneLeft(t *testing.T) {
	const dirVar = "PMEMKIT_TEST_KILLED_BACKUP"
	if dir := os.Getenv(dirVar); dir != "" {
		_ = openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), dir+".copy", halfway(func() { os.Exit(3) }))
		return
	}
	dir := filepath.Join(testenv.MemDir(t), "log")
	dst := dir + ".copy"
	writeLog(t, dir, walfile.Auto, sampleRecords(200))
	require.Error(t, testenv.Command(t, t.Name(), dirVar+"="+dir).Run())
	require.Len(t, partialsOf(t, dst), 1)
	require.NoError(t, os.Mkdir(dst+".ABCDEFGH.partial", 0o700)) // killed before it had its lock

	require.NoError(t, openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), dst, nil))
	assert.Empty(t, partialsOf(t, dst))
	assert.NoFileExists(t, filepath.Join(dst, "lock"))
	requireRecords(t, openCopy(t, dst), sampleRecords(200))
}

func TestBackupSparesALiveOne(t *testing.T) {
	log, _ := filledLog(t, 200)
	dst := filepath.Join(testenv.MemDir(t), "copy")
	require.NoError(t, log.Backup(t.Context(), dst, halfway(func() {
		require.NoError(t, log.Backup(t.Context(), dst, nil))
		require.NoError(t, os.RemoveAll(dst))
	})))
	requireSame(t, log, openCopy(t, dst))
}

func TestBackupSparesWhatOnlyLooksLikeRemains(t *testing.T) {
	dst, want := filepath.Join(testenv.MemDir(t), "copy"), sampleRecords(3)
	source, annotated, linked := dst+".SOURCE22.partial", dst+".NOTES222.partial", dst+".linked"
	logs := []string{source, annotated, linked, dst + ".mine.partial", dst + "2.ABCDEFGH.partial"}
	for _, dir := range logs {
		writeLog(t, dir, walfile.Auto, want)
	}
	require.NoError(t, os.WriteFile(filepath.Join(annotated, "notes"), nil, 0o600))
	if runtime.GOOS != "windows" { // where a link needs a privilege
		require.NoError(t, os.Symlink(linked, dst+".LINK2222.partial"))
	}
	require.NoError(t, openLog(t, source, wal.Options{ReadOnly: true}).Backup(t.Context(), dst, nil))
	for _, dir := range logs {
		requireRecords(t, openLog(t, dir, wal.Options{ReadOnly: true}), want)
	}
}

func TestBackupFailsIfItsFilesAreDisturbed(t *testing.T) {
	log, _ := filledLog(t, 200)
	parent := testenv.MemDir(t)
	dst := filepath.Join(parent, "copy")
	require.ErrorIs(t, log.Backup(t.Context(), dst, halfway(func() {
		require.NoError(t, os.Remove(filepath.Join(partialsOf(t, dst)[0], filepath.Base(log.Segments()[0].Path))))
	})), fs.ErrNotExist)
	requireNothingIn(t, parent)

	if runtime.GOOS == "windows" { // which does not move a directory that is open
		return
	}
	var partial string
	require.ErrorContains(t, log.Backup(t.Context(), dst, halfway(func() {
		partial = partialsOf(t, dst)[0]
		require.NoError(t, os.Rename(partial, dst+".moved"))
		writeLog(t, partial, walfile.Auto, sampleRecords(3))
	})), "moved or replaced")
	assert.NoDirExists(t, dst)
	requireNothingIn(t, dst+".moved")
	requireRecords(t, openCopy(t, partial), sampleRecords(3))
}

func TestBackupOutlivesClose(t *testing.T) {
	log, _ := filledLog(t, 200)
	dst := filepath.Join(testenv.MemDir(t), "copy")
	closeLog := sync.OnceValue(log.Close)
	require.NoError(t, log.Backup(t.Context(), dst, &wal.BackupOptions{Progress: func(_, _ int64) { require.NoError(t, closeLog()) }}))
	requireRecords(t, openCopy(t, dst), sampleRecords(200))
}

func TestBackupOfALogThatIsDeletedMeanwhile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not delete a directory that is open")
	}
	log, dir := filledLog(t, 200)
	parent := testenv.MemDir(t)
	err := log.Backup(t.Context(), filepath.Join(parent, "copy"), &wal.BackupOptions{Progress: func(_, _ int64) { _ = os.RemoveAll(dir) }})
	require.ErrorIs(t, err, wal.ErrReplaced)
	requireNothingIn(t, parent)
}
