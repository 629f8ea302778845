//go:build unix

package wal_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestLogBehindASymlink(t *testing.T) {
	parent, want := t.TempDir(), sampleRecords(100)
	dir, link := filepath.Join(parent, "log"), filepath.Join(t.TempDir(), "link")
	writeLog(t, dir, walfile.Auto, want)
	require.NoError(t, os.Symlink(dir, link))

	// After a link, ".." is the parent of its target.
	for _, path := range []string{link, link + "/../log"} {
		log := openLog(t, path, wal.Options{})
		requireRecords(t, log, want)
		assert.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrLocked)
		require.NoError(t, log.Close())
	}
}

func TestNewLogBehindASymlink(t *testing.T) {
	target, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Mkdir(filepath.Join(target, "inner"), 0o700))
	require.NoError(t, os.Symlink(filepath.Join(target, "inner"), link))
	for _, dir := range []string{link + "/new", link + "/../new"} {
		writeLog(t, dir, walfile.Auto, sampleRecords(1))
		assert.FileExists(t, dir+"/control", "the log must be where other programs look for it")
	}
}

func TestFilesArePrivate(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for mode, want := range map[fs.FileMode]fs.FileMode{0: 0o600, 0o640: 0o640} {
		dir := filepath.Join(t.TempDir(), "log")
		log := openLog(t, dir, wal.Options{Mode: mode, SegmentSize: smallSegment})
		appendAll(t, log, sampleRecords(100))
		require.NoError(t, log.Close())

		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Greater(t, len(entries), 3)
		for _, entry := range entries {
			info, err := entry.Info()
			require.NoError(t, err)
			assert.Equal(t, want, info.Mode(), entry.Name())
		}
	}
}

func TestNoPermission(t *testing.T) {
	empty, written := t.TempDir(), t.TempDir()
	writeLog(t, written, walfile.Auto, sampleRecords(1))
	for _, dir := range []string{empty, written} {
		require.NoError(t, os.Chmod(dir, 0))
		t.Cleanup(func() { assert.NoError(t, os.Chmod(dir, 0o700)) })
	}
	if os.Geteuid() == 0 { // permissions do not bind root
		const nobody = 65534
		if err := syscall.Seteuid(nobody); err != nil {
			testenv.SkipOutsideCI(t, err)
		}
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
	}
	for _, dir := range []string{empty, written, filepath.Join(empty, "log")} {
		for _, readOnly := range []bool{false, true} {
			assert.ErrorIs(t, openError(t, dir, wal.Options{ReadOnly: readOnly}), fs.ErrPermission)
		}
	}
}
