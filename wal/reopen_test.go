package wal_test

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestReopenAfterAFailedWrite(t *testing.T) {
	root, records := testenv.MemDir(t), sampleRecords(20)
	spy, options := spyfs.Mount(t, root), wal.Options{Method: walfile.Fdatasync, Logger: quiet}
	failed := openLog(t, filepath.Join(root, "log"), options)
	appendAll(t, failed, records[:10])
	spy.Fail(syscall.EIO, "write")
	_, err := failed.Append(records[10])
	require.ErrorIs(t, err, wal.ErrFailed)

	_, err = failed.Reopen(nil)
	require.ErrorIs(t, err, wal.ErrLocked)
	reader, err := failed.Reopen(&wal.Options{ReadOnly: true})
	require.NoError(t, err)
	defer reader.Close()
	require.ErrorIs(t, failed.Close(), wal.ErrFailed)
	_, err = failed.Reopen(&options)
	require.ErrorIs(t, err, wal.ErrClosed)

	_, err = reader.Reopen(&options)
	require.ErrorIs(t, err, syscall.EIO)
	requireRecords(t, reader, records[:10])

	spy.Before(nil)
	writer, err := reader.Reopen(&options)
	require.NoError(t, err)
	defer writer.Close()
	appendAll(t, writer, records[10:])
	requireRecords(t, writer, records)
	requireRecords(t, reader, records)
}

func TestReopenTouchesNoOtherLog(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not delete a directory that is open")
	}
	for name, replace := range map[string]func(t *testing.T, dir, backup string){
		"deleted": func(t *testing.T, dir, _ string) { require.NoError(t, os.RemoveAll(dir)) },
		"new": func(t *testing.T, dir, _ string) {
			require.NoError(t, os.RemoveAll(dir))
			writeLog(t, dir, walfile.Fdatasync, nil)
		},
		"restored": func(t *testing.T, dir, backup string) {
			require.NoError(t, os.RemoveAll(dir))
			require.NoError(t, os.Rename(backup, dir))
		},
		"copied over": func(t *testing.T, dir, backup string) {
			control, err := os.ReadFile(filepath.Join(backup, "control"))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(dir, "control"), control, 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := testenv.MemDir(t)
			dir, backup := filepath.Join(root, "log"), filepath.Join(root, "backup")
			writeLog(t, dir, walfile.Fdatasync, sampleRecords(3))
			reader := openLog(t, dir, wal.Options{ReadOnly: true})
			require.NoError(t, reader.Backup(t.Context(), backup, nil))
			replace(t, dir, backup)
			before, _ := os.ReadFile(filepath.Join(dir, "control"))
			_, err := reader.Reopen(nil)
			require.ErrorIs(t, err, wal.ErrReplaced)
			after, _ := os.ReadFile(filepath.Join(dir, "control"))
			require.Equal(t, before, after)
		})
	}
}
