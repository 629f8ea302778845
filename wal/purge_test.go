package wal_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// secret is what every record and value that will be dropped is made of. It is short, so that a scrap of one shows.
const secret = "SECRET"

func repeated(label string, count int) (records [][]byte) {
	for i := range count {
		records = append(records, pattern(label, 700+i*617%2099))
	}
	return records
}

// withSecrets lists the files under the roots that hold a secret.
func withSecrets(t *testing.T, roots ...string) (paths []string) {
	t.Helper()
	for _, root := range roots {
		require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			var data []byte
			if err == nil && !entry.IsDir() {
				data, err = os.ReadFile(path)
			}
			if bytes.Contains(data, []byte(secret)) {
				paths = append(paths, path)
			}
			if errors.Is(err, fs.ErrNotExist) { // a writer may be at work
				return nil
			}
			return err
		}))
	}
	return paths
}

// purgeScene is a log, and its buffer if it has one, under one root.
type purgeScene struct {
	*testing.T
	root, dir string
	options   wal.Options
	log       *wal.Log
}

func newPurgeScene(t *testing.T, root string, options wal.Options, buffered bool) *purgeScene {
	s := &purgeScene{T: t, root: root, dir: filepath.Join(root, "log"), options: options}
	if s.options.SegmentSize == 0 {
		s.options.SegmentSize = smallSegment
	}
	if buffered {
		s.options.BufferPath, s.options.BufferSize = filepath.Join(root, "buffer"), 128<<10
	}
	s.log = openLog(t, s.dir, s.options)
	return s
}

func (s *purgeScene) reopen() {
	_ = s.log.Close() // it may be closed
	s.log = openLog(s.T, s.dir, s.options)
}

// add appends records, and returns the index after them.
func (s *purgeScene) add(label string, count int) (next uint64) {
	appendAll(s.T, s.log, repeated(label, count))
	_, next = s.log.Bounds()
	return next
}

// dropBothEnds leaves secrets before and after the live records.
func (s *purgeScene) dropBothEnds(live int) {
	first := s.add(secret, 10)
	next := s.add("live", live)
	s.add(secret, 8)
	require.NoError(s, s.log.TruncateFront(first))
	require.NoError(s, s.log.TruncateBack(next))
}

// purge requires that Purge removes the secrets and nothing else, and that the log goes on.
func (s *purgeScene) purge() {
	s.Helper()
	require.NotEmpty(s, withSecrets(s.T, s.root), "there is nothing to purge")
	want := readThrough(s.T, s.log)
	require.NoError(s, s.log.Purge(s.Context()))
	require.Empty(s, withSecrets(s.T, s.root))
	requireHolds(s.T, want, readThrough(s.T, s.log))
	requireHolds(s.T, want, readStored(s.T, s.dir))

	backup := filepath.Join(s.TempDir(), "backup")
	require.NoError(s, s.log.Backup(s.Context(), backup, nil))
	require.Empty(s, withSecrets(s.T, backup))
	s.add("later", 1)
	require.Empty(s, withSecrets(s.T, s.root), "an append brought them back")
	s.add("later", 50)
	want = readThrough(s.T, s.log)
	require.NoError(s, s.log.Close())
	require.Empty(s, withSecrets(s.T, s.root))
	report, err := wal.Verify(s.Context(), s.dir, nil)
	require.NoError(s, err)
	require.Empty(s, report.Damage)
	require.Empty(s, report.Warnings)
	requireHolds(s.T, want, readStored(s.T, s.dir))
}

// purgeScenes each leave secrets in some place.
var purgeScenes = map[string]func(*purgeScene){
	"the front of the tail": func(s *purgeScene) {
		first := s.add(secret, 3)
		_, err := s.log.Append([]byte("in the same block"))
		require.NoError(s, err)
		require.NoError(s, s.log.TruncateFront(first))
	},
	"everything, from the front": func(s *purgeScene) {
		require.NoError(s, s.log.TruncateFront(s.add(secret, 100)))
	},
	"both ends": func(s *purgeScene) { s.dropBothEnds(100) },
	"both ends, before an Open": func(s *purgeScene) {
		s.dropBothEnds(5)
		s.reopen()
	},
	"a buffer that the log no longer has": func(s *purgeScene) {
		s.dropBothEnds(5)
		s.options.BufferPath, s.options.BufferSize = "", 0
		s.reopen()
	},
	"after a seal": func(s *purgeScene) {
		next := s.add("live", 2)
		s.add(secret, 100)
		require.NoError(s, s.log.TruncateBack(next))
		require.NoError(s, s.log.StartSegment(0))
		s.add("live", 2)
	},
	"a reset": func(s *purgeScene) {
		s.add(secret, 100)
		require.NoError(s, s.log.Reset(7))
	},
	"recycled files and the spare": func(s *purgeScene) {
		s.options.Preallocate = 8 * smallSegment
		s.reopen()
		s.add(secret, 250)
		require.NoError(s, s.log.Reset(1))
		for range 2 {
			_, err := s.log.Append(pattern("live", smallSegment*5/8))
			require.NoError(s, err)
		}
	},
	"meta": func(s *purgeScene) {
		require.NoError(s, s.log.SetMeta("overwritten", pattern(secret, wal.MaxMetaSize/2)))
		require.NoError(s, s.log.SetMeta(secret, pattern(secret, wal.MaxMetaSize/3)))
		require.NoError(s, s.log.SetMeta(secret, nil))
		require.NoError(s, s.log.SetMeta("overwritten", []byte("live")))
	},
	"a skip at the end": func(s *purgeScene) {
		s.dropBothEnds(50)
		require.NoError(s, s.log.Skip(1<<40))
	},
	"a salvage's gaps": func(s *purgeScene) {
		for range 3 {
			s.add("live", 30)
			s.add(secret, 1)
		}
		s.add("live", 1)
		require.NoError(s, s.log.Close())
		for _, path := range withSecrets(s.T, s.dir) {
			data := contentOf(s.T, path)
			for at := 0; bytes.Contains(data[at:], []byte(secret)); at += 1000 {
				at += bytes.Index(data[at:], []byte(secret))
				overwriteAt(s.T, path, int64(at), []byte("?"))
			}
		}
		report, err := wal.Salvage(s.Context(), s.dir, nil, nil)
		require.NoError(s, err)
		require.Len(s, report.Lost, 3)
		s.reopen()
	},
	"what failures leave": func(s *purgeScene) {
		s.add("live", 1)
		name := filepath.Base(s.log.Segments()[0].Path)
		for _, stray := range []string{
			"control.new", "cut-5/control", "cut-5-2/a/b", "salvage-9/buffer",
			name[:33] + "00000000000000ff.wal", name[:33] + "0000000000000000.free",
		} {
			path := filepath.Join(s.dir, stray)
			require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(s, os.WriteFile(path, []byte(secret), 0o600))
		}
	},
	"a reserve that this Log has not taken over": func(s *purgeScene) {
		require.NoError(s, os.WriteFile(filepath.Join(s.dir, "reserve-3"), append(make([]byte, 4096), secret...), 0o600))
	},
}

// eachWayToWrite runs test under every method, and with a buffer.
func eachWayToWrite(t *testing.T, test func(t *testing.T, open func(*testing.T, wal.Options) *purgeScene)) {
	run := func(t *testing.T, method walfile.Method, buffered bool) {
		test(t, func(t *testing.T, options wal.Options) *purgeScene {
			options.Method = method
			if method == walfile.FsyncDirect || method == walfile.OpenDirect {
				return newPurgeScene(t, t.TempDir(), options, buffered)
			}
			return newPurgeScene(t, testenv.MemDir(t), options, buffered)
		})
	}
	for _, method := range walfile.Methods() {
		t.Run(method.String(), func(t *testing.T) {
			needMethod(t, method)
			if method != walfile.PmemDrain || testenv.WithForce(t, "1") {
				run(t, method, false)
			}
		})
	}
	for name, force := range map[string]string{"a buffer": "", "a buffer on pmem": "1"} {
		t.Run(name, func(t *testing.T) {
			if testenv.WithForce(t, force) {
				run(t, walfile.Auto, true)
			}
		})
	}
}

func TestPurgeLeavesNoDroppedByte(t *testing.T) {
	eachWayToWrite(t, func(t *testing.T, open func(*testing.T, wal.Options) *purgeScene) {
		for name, setUp := range purgeScenes {
			t.Run(name, func(t *testing.T) {
				s := open(t, wal.Options{})
				setUp(s)
				s.purge()
			})
		}
	})
}

func TestPurgeWritesOnlyWhereSomethingWasDropped(t *testing.T) {
	root := testenv.MemDir(t)
	spy := spyfs.Mount(t, root)
	// The tail and the ring each take several steps.
	options := wal.Options{SegmentSize: 8 << 20, Preallocate: 8 << 20, BufferPath: filepath.Join(root, "buffer")}
	s := newPurgeScene(t, root, options, false)
	next := s.add("live", 1000)
	s.add(secret, 3000)
	require.NoError(t, s.log.TruncateBack(next))
	// On pmem the records take more than their live bytes, as they are padded.
	segment := contentOf(t, s.log.Segments()[0].Path)
	dropped := bytes.LastIndex(segment, []byte(secret)) - bytes.Index(segment, []byte(secret))
	written := func() (n int64) {
		spy.Take()
		require.NoError(t, s.log.Purge(t.Context()))
		for _, call := range spy.Take("write") {
			if filepath.Base(call.Path) != "control" {
				n += call.N
			}
		}
		return n
	}
	assert.InEpsilon(t, dropped, written(), 0.01)
	assert.Empty(t, withSecrets(t, root))
	assert.Zero(t, written())
}

func TestPurgeErasesSegmentsThatAreFreedBehindIt(t *testing.T) {
	root := testenv.MemDir(t)
	spy := spyfs.Mount(t, root)
	s := newPurgeScene(t, root, wal.Options{Preallocate: 12 * smallSegment}, false)
	s.dropBothEnds(100)
	_, next := s.log.Bounds()
	var freed atomic.Bool
	spy.Before(func(call spyfs.Call) error {
		if call.Op == "fdatasync" && filepath.Ext(call.Path) == ".free" && !freed.Swap(true) {
			assert.NoError(t, s.log.TruncateFront(next))
		}
		return nil
	})
	require.NoError(t, s.log.Purge(t.Context()))
	require.True(t, freed.Load())
	assert.Empty(t, withSecrets(t, root))
	assert.GreaterOrEqual(t, s.log.Stats().DiskBytes, s.options.Preallocate)
}

func TestPurgeReplacesLinkedFiles(t *testing.T) {
	eachWayToWrite(t, func(t *testing.T, open func(*testing.T, wal.Options) *purgeScene) {
		for _, live := range []int{3, 100} {
			s := open(t, wal.Options{Preallocate: 6 * smallSegment})
			s.add(secret, 200)
			s.dropBothEnds(live)
			s.add("live", 1)
			links, err := os.MkdirTemp(filepath.Dir(s.root), "links")
			require.NoError(t, err)
			t.Cleanup(func() { _ = os.RemoveAll(links) })
			for _, path := range withSecrets(t, s.dir) {
				_ = os.Link(path, filepath.Join(links, filepath.Base(path))) // it may be becoming the spare
			}
			linked := withSecrets(t, links)
			require.NotEmpty(t, linked)
			reader := openLog(t, s.dir, wal.Options{ReadOnly: true})
			readThrough(t, reader)

			require.NoError(t, s.log.Purge(t.Context()))
			assert.Empty(t, withSecrets(t, s.root))
			assert.Equal(t, linked, withSecrets(t, links))
			assert.GreaterOrEqual(t, s.log.Stats().DiskBytes, s.options.Preallocate)
			s.add("later", 2)
			requireHolds(t, readThrough(t, s.log), readThrough(t, reader))

			// A cut goes on in the copy of the first segment, and not in a mapping of the old file.
			first, _ := s.log.Bounds()
			require.NoError(t, s.log.TruncateBack(first+1))
			s.add("later", 2)
			requireHolds(t, readThrough(t, s.log), readThrough(t, reader))
			assert.Len(t, readStored(t, s.dir).records, 3)
		}
	})
}

func TestPurgeLeavesARunningBackupItsSegments(t *testing.T) {
	t.Parallel()
	s := newPurgeScene(t, testenv.MemDir(t), wal.Options{}, false)
	s.add("live", 1)
	first := s.add(secret, 10)
	s.add("live", 200)
	want, backup := readThrough(t, s.log), filepath.Join(t.TempDir(), "backup")
	purge := sync.OnceFunc(func() {
		assert.NoError(t, s.log.TruncateFront(first))
		assert.NoError(t, s.log.Purge(t.Context()))
	})
	options := wal.BackupOptions{Workers: 1, BytesPerSecond: 1 << 20, Progress: func(done, _ int64) {
		if done > 0 {
			purge()
		}
	}}
	require.NoError(t, s.log.Backup(t.Context(), backup, &options))
	assert.Empty(t, withSecrets(t, s.root))
	requireHolds(t, want, readStored(t, backup))
}

func TestPurgeBesideWritersAndReaders(t *testing.T) {
	eachWayToWrite(t, func(t *testing.T, open func(*testing.T, wal.Options) *purgeScene) {
		s := open(t, wal.Options{Preallocate: 12 * smallSegment})
		reader, backups := openLog(t, s.dir, wal.Options{ReadOnly: true}), testenv.MemDir(t)
		for round := range 3 {
			s.add(secret, 300)
			s.dropBothEnds(60)
			ctx, stop := context.WithCancel(t.Context())
			var others sync.WaitGroup
			repeat := func(step func(n int) error) {
				others.Go(func() {
					for n := 0; ctx.Err() == nil; n++ {
						assert.NoError(t, step(n))
					}
				})
			}
			repeat(func(n int) error {
				last, err := s.log.Append(pattern("live", 100+n*617%9000))
				if err == nil && n%8 == 7 {
					first, _ := s.log.Bounds()
					err = s.log.TruncateFront(min(first+9, last))
				}
				return err
			})
			repeat(func(n int) error { return s.log.SetMeta("cursor", fmt.Append(nil, n)) })
			repeat(func(int) error { return s.log.Purge(t.Context()) })
			for _, log := range []*wal.Log{s.log, reader} {
				repeat(func(int) error { return readLive(log) })
			}
			repeat(func(int) error {
				report, err := wal.Verify(t.Context(), s.dir, nil)
				assert.Empty(t, report.Damage)
				return err
			})
			assert.NoError(t, s.log.Purge(t.Context()))
			assert.Empty(t, withSecrets(t, s.root))
			backup := filepath.Join(backups, fmt.Sprint(round))
			if err := reader.Backup(t.Context(), backup, nil); err != nil {
				assert.ErrorContains(t, err, "truncations overtook the copy")
			}
			stop()
			others.Wait()
			assert.Empty(t, withSecrets(t, s.root, backups))
		}
	})
}

// readLive reads a log whose front may move.
func readLive(log *wal.Log) error {
	first, _ := log.Bounds()
	for record, err := range log.Scan(first) {
		if errors.Is(err, wal.ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		if !bytes.Equal(record.Data, pattern("live", len(record.Data))) {
			return fmt.Errorf("record %d is %.40q", record.Index, record.Data)
		}
	}
	return nil
}

func TestBackupsStayUpdatableAfterPurge(t *testing.T) {
	t.Parallel()
	for _, history := range []bool{false, true} {
		s := newPurgeScene(t, testenv.MemDir(t), wal.Options{}, false)
		backup, options := filepath.Join(s.root, "backup"), wal.BackupOptions{Update: true, History: history}
		for _, live := range []int{0, 3, 60} {
			first := s.add(secret, 10)
			s.add("live", live)
			require.NoError(t, s.log.Backup(t.Context(), backup, &options))
			require.NoError(t, s.log.TruncateFront(first))
			require.NoError(t, os.Link(s.log.Segments()[0].Path, filepath.Join(s.root, fmt.Sprint("link", live))))
			require.NoError(t, s.log.Purge(t.Context()))
			s.add("live", 2)
			require.NoError(t, s.log.Backup(t.Context(), backup, &options))
		}
		if !history {
			requireHolds(t, readThrough(t, s.log), readStored(t, backup))
			continue
		}
		require.Len(t, readStored(t, backup).records, 99)

		// The history can itself be trimmed and purged.
		first, _ := s.log.Bounds()
		trimmed := openLog(t, backup, wal.Options{})
		require.NoError(t, trimmed.TruncateFront(first))
		require.NoError(t, trimmed.Purge(t.Context()))
		require.NoError(t, trimmed.Close())
		s.add("live", 2)
		require.NoError(t, s.log.Backup(t.Context(), backup, &options))
		requireHolds(t, readThrough(t, s.log), readStored(t, backup))
		assert.Empty(t, withSecrets(t, backup))
	}
}

func TestSalvageRebuildsAPurgedLog(t *testing.T) {
	t.Parallel()
	s := newPurgeScene(t, testenv.MemDir(t), wal.Options{}, false)
	s.dropBothEnds(100)
	s.add("live", 1)
	require.NoError(t, s.log.Purge(t.Context()))
	want := readThrough(t, s.log)
	require.NoError(t, s.log.Close())
	require.NoError(t, os.Remove(filepath.Join(s.dir, "control")))
	_, err := wal.Salvage(t.Context(), s.dir, nil, nil)
	require.NoError(t, err)
	requireHolds(t, want, readStored(t, s.dir))
}

func TestPurgeErasesWhatDamageDoesNotHide(t *testing.T) {
	t.Parallel()
	s := newPurgeScene(t, testenv.MemDir(t), wal.Options{}, false)
	s.dropBothEnds(150)
	overwriteAt(t, s.log.Segments()[1].Path, 0, []byte("?"))
	s.reopen()
	require.ErrorIs(t, s.log.Purge(t.Context()), wal.ErrCorrupt)
	assert.Empty(t, withSecrets(t, s.root))
	s.add("later", 1)
}

func TestPurgeThatIsRefusedHarmsNothing(t *testing.T) {
	t.Parallel()
	s := newPurgeScene(t, testenv.MemDir(t), wal.Options{}, false)
	s.dropBothEnds(50)
	foreign := filepath.Join(s.dir, "cut-flowers")
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))
	assert.ErrorIs(t, openLog(t, s.dir, wal.Options{ReadOnly: true}).Purge(t.Context()), wal.ErrReadOnly)
	for calls := 0; ; calls++ {
		err := s.log.Purge(&endingContext{Context: t.Context(), calls: calls})
		if err == nil {
			require.Greater(t, calls, 8)
			break
		}
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, wal.ErrFailed)
	}
	assert.Empty(t, withSecrets(t, s.root))
	assert.FileExists(t, foreign)
	assert.Len(t, readThrough(t, s.log).records, 50)
	require.NoError(t, s.log.Close())
	assert.ErrorIs(t, s.log.Purge(t.Context()), wal.ErrClosed)
}

// endingContext is cancelled once Err has been called so many times.
type endingContext struct {
	context.Context //nolint:containedctx // it is one
	calls           int
}

func (c *endingContext) Err() error {
	if c.calls--; c.calls < 0 {
		return context.Canceled
	}
	return nil
}
