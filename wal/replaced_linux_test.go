package wal_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// liveLog is a writer whose files a test meddles with. Its records are numbered.
type liveLog struct {
	*wal.Log
	dir  string
	opts wal.Options
}

func openLive(t *testing.T, method walfile.Method, records int) liveLog {
	dir, opts := filepath.Join(testenv.MemDir(t), "log"), wal.Options{Method: method, SegmentSize: smallSegment}
	l := liveLog{openLog(t, dir, opts), dir, opts}
	appendNumbered(t, l.Log, records)
	return l
}

func (l liveLog) path(name string) string { return filepath.Join(l.dir, name) }

func (l liveLog) tailPath() string {
	segments := l.Segments()
	return segments[len(segments)-1].Path
}

func (l liveLog) backUp(t *testing.T) string {
	dst := filepath.Join(testenv.MemDir(t), "backup")
	require.NoError(t, l.Backup(t.Context(), dst, nil))
	return dst
}

func (l liveLog) reader(t *testing.T) *wal.Log { return openLog(t, l.dir, wal.Options{ReadOnly: true}) }

func emptyDirectory(t *testing.T, dir string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		require.NoError(t, os.Remove(filepath.Join(dir, entry.Name())))
	}
}

// restores are the ways to put a backup in a log's place.
var restores = map[string]func(t *testing.T, backup, dir string){
	"after moving the directory": func(t *testing.T, backup, dir string) {
		require.NoError(t, os.Rename(dir, dir+".old"))
		copyInto(t, backup, dir)
	},
	"after emptying the directory": func(t *testing.T, backup, dir string) {
		emptyDirectory(t, dir)
		copyInto(t, backup, dir)
	},
	"over the files": copyInto,
}

// appendAfterPause makes more commits than a writer may make without checking its files, and stays in one segment.
func appendAfterPause(log *wal.Log) (err error) {
	time.Sleep(time.Second)
	for i := 0; i <= 64 && err == nil; i++ {
		_, err = log.Append(nil)
	}
	return err
}

func TestWriterNoticesDeletedFiles(t *testing.T) {
	victims := map[string]func(liveLog) string{
		"directory": func(l liveLog) string { return l.dir },
		"control":   func(l liveLog) string { return l.path("control") },
		"tail":      liveLog.tailPath,
	}
	calls := map[string]func(*wal.Log) error{
		"Append": appendAfterPause,
		"rotation": func(l *wal.Log) error {
			_, err := l.Append(make([]byte, smallSegment))
			return err
		},
		"SetMeta":       func(l *wal.Log) error { return l.SetMeta("k", []byte("v")) },
		"TruncateFront": func(l *wal.Log) error { return l.TruncateFront(3) },
		"TruncateBack":  func(l *wal.Log) error { return l.TruncateBack(3) },
		"Reset":         func(l *wal.Log) error { return l.Reset(100) },
		"Close":         (*wal.Log).Close,
	}
	underMethods(t, func(t *testing.T, method walfile.Method) {
		for victim, pathOf := range victims {
			for name, call := range calls {
				t.Run(victim+" before "+name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						l := openLive(t, method, 5)
						path := pathOf(l)
						require.NoError(t, os.RemoveAll(path))
						err := call(l.Log)
						require.ErrorIs(t, err, wal.ErrReplaced)
						require.ErrorIs(t, err, wal.ErrFailed)
						require.ErrorContains(t, err, path+" is no longer")
						if name != "Close" {
							requireFailedForGood(t, l.Log, wal.ErrReplaced, func() {})
						}
					})
				})
			}
		}
	}, walfile.Fdatasync)
}

func TestOldWriterLeavesARestoredLogAlone(t *testing.T) {
	underMethods(t, func(t *testing.T, method walfile.Method) {
		for name, restore := range restores {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := openLive(t, method, 100)
					backup := l.backUp(t)
					next := appendNumbered(t, l.Log, 200)
					require.NoError(t, l.TruncateFront(50)) // which leaves a free file for Close to delete
					synctest.Wait()
					restore(t, backup, l.dir)
					restored := contentsByPath(t, l.dir)

					assert.ErrorIs(t, l.TruncateFront(250), wal.ErrReplaced)
					assert.ErrorIs(t, appendUntilError(l.Log), wal.ErrReplaced)
					assert.ErrorIs(t, l.Close(), wal.ErrReplaced)
					requireSameFiles(t, restored, l.dir)
					if name == "over the files" { // which left the later segments there
						require.ErrorContains(t, openError(t, l.dir, l.opts), "out of date")
						return
					}
					requireNumbered(t, openLog(t, l.dir, l.opts), 1, 101)
					requireFlawless(t, l.dir)
					if name == "after moving the directory" {
						requireNumbered(t, openLog(t, l.dir+".old", l.opts), 50, next)
						requireFlawless(t, l.dir+".old")
					}
				})
			})
		}
	}, walfile.Fdatasync)
}

// A restored copy has the same names and salts, and can give out an epoch that the old writer has used.
func TestOldWriterReadsNothingOfARestoredLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := openLive(t, walfile.Fdatasync, 5)
		require.NoError(t, l.Close())
		backup := copyOfLog(t, l.dir)
		old := openLog(t, l.dir, l.opts)
		appendNumbered(t, old, 200)
		require.NoError(t, old.Close())
		old = openLog(t, l.dir, l.opts)

		restores["after emptying the directory"](t, backup, l.dir)
		appendAll(t, openLog(t, l.dir, l.opts), kilos(100))
		for _, index := range []uint64{6, 140} { // in a segment that both have, and in one that is gone
			_, err := old.Read(index)
			require.ErrorIs(t, err, wal.ErrReplaced)
		}
	})
}

func TestRestoredLogLeavesTheOldOneItsBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock keeps the last records in the buffer
		root := testenv.MemDir(t)
		dir, opts := filepath.Join(root, "log"), wal.Options{BufferPath: filepath.Join(root, "buffer"), BufferSize: smallBuffer}
		l := liveLog{openLog(t, dir, opts), dir, opts}
		appendNumbered(t, l.Log, 2)
		backup := l.backUp(t)
		next := appendNumbered(t, l.Log, 2)
		restores["after moving the directory"](t, backup, dir)
		assert.ErrorIs(t, l.SetMeta("k", nil), wal.ErrReplaced)
		assert.ErrorIs(t, l.Close(), wal.ErrReplaced)

		require.ErrorIs(t, openError(t, dir, opts), fs.ErrExist)
		old := openLog(t, dir+".old", opts)
		requireNumbered(t, old, 1, next)
		require.NoError(t, old.Close())
		requireNumbered(t, openLog(t, dir, opts), 1, 3)
	})
}

func TestCloseSavesTheRecordsOfADeletedBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, buffer := testenv.MemDir(t), filepath.Join(testenv.MemDir(t), "buffer")
		log := openLog(t, dir, wal.Options{BufferPath: buffer, BufferSize: smallBuffer})
		next := appendNumbered(t, log, 3)
		require.NoError(t, os.Remove(buffer))
		_, err := log.Append(make([]byte, smallSegment))
		require.ErrorIs(t, err, wal.ErrReplaced)
		require.ErrorContains(t, log.Close(), buffer)

		_, err = wal.Repair(t.Context(), dir, nil)
		require.NoError(t, err)
		requireNumbered(t, openLog(t, dir, wal.Options{}), 1, next)
	})
}

func TestReaderNoticesARestore(t *testing.T) {
	for name, restore := range restores {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := openLive(t, walfile.Fdatasync, 5)
				backup := l.backUp(t)
				next := appendNumbered(t, l.Log, 5)
				require.NoError(t, l.Close())
				reader := l.reader(t)
				var ended atomic.Pointer[error]
				go func() {
					for _, err := range reader.Follow(t.Context(), next) {
						ended.Store(&err)
					}
				}()
				synctest.Wait()
				restore(t, backup, l.dir)
				appendAll(t, openLog(t, l.dir, l.opts), kilos(20))

				time.Sleep(time.Second)
				require.NotNil(t, ended.Load(), "Follow is still waiting")
				require.ErrorIs(t, *ended.Load(), wal.ErrReplaced)
				_, err := reader.Read(7)
				require.ErrorIs(t, err, wal.ErrReplaced)
				require.ErrorIs(t, onlyError(t, reader, 1), wal.ErrReplaced)
			})
		})
	}
}

func TestStaleControlFileCostsNoRecord(t *testing.T) {
	backedUp := func(t *testing.T, l liveLog) []byte { return contentOf(t, filepath.Join(l.backUp(t), "control")) }
	copied := func(t *testing.T, l liveLog) []byte { return contentOf(t, l.path("control")) }
	for name, c := range map[string]struct {
		control  func(*testing.T, liveLog) []byte
		reopened bool
		later    int
	}{
		"a backup's, segments behind":          {backedUp, false, 900},
		"a backup's, one record behind":        {backedUp, false, 1},
		"a backup's, an epoch behind":          {backedUp, true, 1},
		"an open log's, segments behind":       {copied, false, 900},
		"an open log's, an epoch behind":       {copied, true, 1},
		"an open log's, behind in both senses": {copied, true, 200},
	} {
		t.Run(name, func(t *testing.T) {
			l := openLive(t, walfile.Fdatasync, 100)
			stale := c.control(t, l)
			if c.reopened {
				require.NoError(t, l.Close())
				l.Log = openLog(t, l.dir, l.opts)
			}
			next := appendNumbered(t, l.Log, c.later)
			require.NoError(t, l.Close())
			current := contentOf(t, l.path("control"))
			require.NoError(t, os.WriteFile(l.path("control"), stale, 0o600))
			before := contentsByPath(t, l.dir)

			report, err := wal.Verify(t.Context(), l.dir, nil)
			require.NoError(t, err)
			require.NotEmpty(t, report.Damage)
			_, repairErr := wal.Repair(t.Context(), l.dir, nil)
			for _, err := range []error{
				report.Damage[len(report.Damage)-1], repairErr, openError(t, l.dir, l.opts), openError(t, l.dir, wal.Options{ReadOnly: true}),
			} {
				require.ErrorIs(t, err, wal.ErrCorrupt)
				require.ErrorContains(t, err, "the control file is out of date")
			}
			requireSameFiles(t, before, l.dir)

			require.NoError(t, os.WriteFile(l.path("control"), current, 0o600))
			requireNumbered(t, openLog(t, l.dir, l.opts), 1, next)
		})
	}
}

// A crash can bring back any file that was removed or renamed since the directory was last synced.
func TestLeftoversProveNoControlFileStale(t *testing.T) {
	for name, cut := range map[string]func(*wal.Log) error{
		"TruncateFront": func(l *wal.Log) error { return l.TruncateFront(250) },
		"TruncateBack":  func(l *wal.Log) error { return l.TruncateBack(50) },
		"Reset":         func(l *wal.Log) error { return l.Reset(7) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := openLive(t, walfile.Fdatasync, 300)
				synctest.Wait()
				before := contentsByPath(t, l.dir)
				require.NoError(t, cut(l.Log))
				want := boundsOf(l.Log)
				require.NoError(t, l.Close())
				kept := contentsByPath(t, l.dir)
				before[l.path("lock.new")] = nil
				for path, content := range before {
					if _, exists := kept[path]; !exists {
						require.NoError(t, os.WriteFile(path, content, 0o600))
					}
				}

				requireNumbered(t, openLog(t, l.dir, l.opts), want[0], want[1])
				for path := range contentsByPath(t, l.dir) {
					_, belongs := kept[path]
					require.True(t, belongs, "%s is left", path)
				}
			})
		})
	}
}

func TestWriterPutsBackItsLockFile(t *testing.T) {
	underMethods(t, func(t *testing.T, method walfile.Method) {
		synctest.Test(t, func(t *testing.T) {
			l := openLive(t, method, 50)
			early := l.reader(t)
			require.NoError(t, os.Remove(l.path("lock")))

			late := l.reader(t)
			requireNumbered(t, late, 1, 51)
			requireFlawless(t, l.dir)
			requireNumbered(t, openLog(t, liveLog{Log: late}.backUp(t), l.opts), 1, 51)
			require.NoFileExists(t, l.path("lock"), "readers change nothing")

			require.NoError(t, appendAfterPause(l.Log))
			require.FileExists(t, l.path("lock"))
			for _, reader := range []*wal.Log{early, late, l.reader(t)} {
				require.Equal(t, boundsOf(l.Log), boundsOf(reader))
			}

			require.NoError(t, os.Remove(l.path("lock")))
			require.ErrorIs(t, openError(t, l.dir, l.opts), wal.ErrLocked)
			require.NoError(t, appendAfterPause(l.Log))
			require.Equal(t, boundsOf(l.Log), boundsOf(early))
			require.NoError(t, l.Close())
		})
	}, walfile.Fdatasync)
}

// With no published end to go by, the last record that it finds may still be waiting for the writer's sync.
func TestReaderWithoutALockFileShowsOnlyWhatItHasSynced(t *testing.T) {
	l := openLive(t, walfile.Fdatasync, 5)
	require.NoError(t, os.Remove(l.path("lock")))
	spy := spyfs.Mount(t, l.dir)
	spy.Fail(syscall.EIO, "fsync", "fdatasync")
	require.ErrorIs(t, openError(t, l.dir, wal.Options{ReadOnly: true}), syscall.EIO)
	synced := spy.Take("fsync", "fdatasync")
	require.Len(t, synced, 1)
	require.Equal(t, l.tailPath(), synced[0].Path)
}

func TestReaderFollowsTheNextWritersLockFile(t *testing.T) {
	l := openLive(t, walfile.Fdatasync, 5)
	reader := l.reader(t)
	require.NoError(t, l.Close())
	require.NoError(t, os.Remove(l.path("lock")))
	next := appendNumbered(t, openLog(t, l.dir, l.opts), 5)
	requireNumbered(t, reader, 1, next)
}

func TestTruncationSparesAFileWithAnotherName(t *testing.T) {
	links := map[string]func(segment, other string) error{
		"hard link": os.Link,
		"symbolic link": func(segment, other string) error {
			if err := os.Rename(segment, other); err != nil {
				return err
			}
			return os.Symlink(other, segment)
		},
	}
	underMethods(t, func(t *testing.T, method walfile.Method) {
		for name, link := range links {
			t.Run(name, func(t *testing.T) {
				l, archive := openLive(t, method, 300), testenv.MemDir(t)
				segments := l.Segments()
				require.Greater(t, len(segments), 6, "more than wait for recycling")
				for _, segment := range segments[:len(segments)-1] {
					require.NoError(t, link(segment.Path, filepath.Join(archive, filepath.Base(segment.Path))))
				}
				archived := contentsByPath(t, archive)
				require.NoError(t, l.TruncateFront(300))
				requireNumbered(t, l.Log, 300, appendNumbered(t, l.Log, 300))
				require.NoError(t, l.Close())
				requireSameFiles(t, archived, archive)
				require.NotContains(t, segmentPaths(t, l.dir), segments[0].Path)
			})
		}
	}, walfile.Fdatasync)
}

func TestRepairWithNothingToDoMakesNoFile(t *testing.T) {
	backup := openLive(t, walfile.Fdatasync, 50).backUp(t)
	before := contentsByPath(t, backup)
	_, err := wal.Repair(t.Context(), backup, nil)
	require.NoError(t, err)
	requireSameFiles(t, before, backup)
}

func TestRootGivesNewFilesToTheDirectorysOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away; ci/test runs this as root")
	}
	const user, group = 1234, 5678
	root := testenv.MemDir(t)
	dir := filepath.Join(root, "log")
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, os.Chown(dir, user, group))
	requireOwned := func(when string) {
		require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err == nil && path != root {
				owner := info.Sys().(*syscall.Stat_t)
				assert.Equal(t, [2]uint32{user, group}, [2]uint32{owner.Uid, owner.Gid}, "%s, %s", path, when)
			}
			return err
		}))
	}

	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, BufferPath: filepath.Join(root, "buffer"), BufferSize: smallBuffer})
	appendAll(t, log, kilos(150))
	require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	require.NoError(t, log.Close())
	requireOwned("after appends")

	path, offset := placeOf(t, dir, kilo(10))
	xorByte(t, path, offset+100, 1)
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "lock")))
	report, err := wal.Repair(t.Context(), dir, nil)
	require.NoError(t, err)
	require.DirExists(t, report.Kept)
	requireOwned("after a repair")
}

// failLastCommit appends a record whose sync fails, and closes the log. It returns a function that
// does as the kernel may at any time: it forgets the pages that never reached the disk.
func failLastCommit(t *testing.T, beforeClose func(liveLog)) (l liveLog, forget func()) {
	dir, opts := testenv.MemDir(t), wal.Options{Method: walfile.Fdatasync, SegmentSize: smallSegment}
	var broken atomic.Bool
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if broken.Load() && strings.Contains(call.Op, "sync") {
			return syscall.EIO
		}
		return nil
	})
	l = liveLog{openLog(t, dir, opts), dir, opts}
	appendNumbered(t, l.Log, 5)
	path := l.tailPath()
	onDisk := contentOf(t, path)
	broken.Store(true)
	_, err := l.Append(numbered(6))
	broken.Store(false)
	require.ErrorIs(t, err, syscall.EIO)
	beforeClose(l)
	require.ErrorIs(t, l.Close(), wal.ErrFailed)
	return l, func() { require.NoError(t, os.WriteFile(path, onDisk, 0o600)) }
}

func TestReaderNeverCallsAFailedCommitDamage(t *testing.T) {
	for name, read := range map[string]func(*testing.T, *wal.Log) error{
		"Read": func(_ *testing.T, reader *wal.Log) error {
			_, err := reader.Read(6)
			return err
		},
		"Records": func(t *testing.T, reader *wal.Log) error { return onlyError(t, reader, 6) },
	} {
		t.Run(name, func(t *testing.T) {
			var reader *wal.Log
			_, forget := failLastCommit(t, func(l liveLog) {
				reader = l.reader(t)
				requireNumbered(t, reader, 1, 6)
			})
			requireNumbered(t, reader, 1, 7) // nothing tells it from a killed writer's last commit
			forget()
			require.ErrorIs(t, read(t, reader), wal.ErrTruncated)
			requireNumbered(t, reader, 1, 6)
		})
	}
	t.Run("Follow", func(t *testing.T) {
		l, forget := failLastCommit(t, func(liveLog) {})
		var delivered []uint64
		for record, err := range l.reader(t).Follow(t.Context(), 6) {
			if err != nil {
				require.ErrorIs(t, err, wal.ErrTruncated)
				break
			}
			if delivered = append(delivered, record.Index); len(delivered) > 1 {
				break
			}
			forget()
			appendAll(t, openLog(t, l.dir, l.opts), kilos(2))
		}
		require.Equal(t, []uint64{6}, delivered)
	})
}

func TestReaderNeverCallsDamageAFailedCommit(t *testing.T) {
	for _, index := range []uint64{2, 5} { // the last was acknowledged, and only the reader knows
		var reader *wal.Log
		l, forget := failLastCommit(t, func(l liveLog) { reader = l.reader(t) })
		forget()
		requireNumbered(t, reader, 1, 6)
		path, offset := placeOf(t, l.dir, numbered(index))
		xorByte(t, path, offset+40, 1)
		_, err := reader.Read(index)
		require.ErrorIs(t, err, wal.ErrCorrupt)
		for _, intact := range []uint64{1, 3, 4} {
			_, err = reader.Read(intact)
			require.NoError(t, err)
		}
	}
}
