//go:build unix

package pebblefs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func modeOf(t *testing.T, path ...string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(filepath.Join(path...))
	require.NoError(t, err)
	return info.Mode().Perm()
}

// publicDir returns a new directory that everyone can reach.
func publicDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "pebblefs") //nolint:usetesting // a test's own directory is private
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

func TestAWALIsNoMoreReadableThanItsDatabase(t *testing.T) {
	for _, force := range []string{"0", "1"} {
		t.Run(force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			defer syscall.Umask(syscall.Umask(0o022))
			for _, c := range []struct {
				name            string
				parent, data    fs.FileMode
				walDir, walFile fs.FileMode
			}{
				{"public", 0o755, 0o755, 0o755, 0o644},
				{"private", 0o755, 0o700, 0o700, 0o600},
				{"private parent", 0o700, 0o755, 0o700, 0o600},
				{"group", 0o755, 0o750, 0o750, 0o640},
				{"all but the group", 0o755, 0o705, 0o700, 0o600},
				{"another group", 0o755, 0o750, 0o700, 0o600},
				{"private files", 0o755, 0o755, 0o700, 0o600},
				{"shared WAL directory", 0o755, 0o700, 0o755, 0o600},
			} {
				parent, walDir := publicDir(t), filepath.Join(publicDir(t), "wal")
				dir := filepath.Join(parent, "data")
				require.NoError(t, openAs(t, true, dir, options(walDir)).Close())
				require.NoError(t, os.Chmod(parent, c.parent))
				require.NoError(t, os.Chmod(dir, c.data))
				require.Equal(t, fs.FileMode(0o644), modeOf(t, walDir, logs(t, walDir)[0]), "plain Pebble's")
				switch c.name {
				case "another group":
					if os.Chown(dir, -1, os.Getegid()+1) != nil {
						continue // it takes root
					}
				case "private files":
					require.NoError(t, os.Chmod(filepath.Join(dir, "MANIFEST-000001"), 0o600))
				case "shared WAL directory":
					require.NoError(t, os.WriteFile(filepath.Join(walDir, "another program's"), nil, 0o644))
				}

				o := options(walDir)
				o.Cleaner = pebble.ArchiveCleaner{}
				s := open(t, dir, o)
				write(t, s, 1, 1)
				require.NoError(t, s.Flush())
				require.NoError(t, s.Close())
				assert.Equal(t, c.walDir, modeOf(t, walDir), c.name)
				for _, holder := range []string{walDir, filepath.Join(walDir, "archive")} {
					require.NotEmpty(t, logs(t, holder))
					for _, name := range logs(t, holder) {
						assert.Equal(t, c.walFile, modeOf(t, holder, name), c.name)
					}
				}
			}
		})
	}
}

func TestTheSecondaryDirectoryIsPrivateToo(t *testing.T) {
	dir, walDir := newDirs(t)
	require.NoError(t, os.Mkdir(dir, 0o700))
	o := options(walDir)
	o.WALFailover = &pebble.WALFailoverOptions{Secondary: wal.Dir{FS: vfs.Default, Dirname: walDir + "2"}}
	require.NoError(t, open(t, dir, o).Close())
	assert.Equal(t, fs.FileMode(0o700), modeOf(t, walDir+"2"))
	assert.Equal(t, fs.FileMode(0o600), modeOf(t, walDir+"2", "failover_source"))
}

func TestAWALDirInUseIsRefused(t *testing.T) {
	dir, walDir := written(t, false)
	s := open(t, dir, options(walDir))
	enginetest.ReadFiles(t, dir).Write(t, dir+".copy")
	requireRefused(t, dir+".copy", options(walDir), "in use")
	write(t, s, 11, 20)
	require.NoError(t, s.Close())
	assert.Equal(t, 20, countAndClose(t, open(t, dir, options(walDir))))
}
