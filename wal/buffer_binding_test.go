package wal_test

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// afterBufferedCrash runs each test, on each medium, on its own log that crashed after strand.
func afterBufferedCrash(t *testing.T, tests map[string]func(t *testing.T, dir, buffer string)) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, _ string) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				b := openBuffered(t, testenv.MemDir(t))
				b.strand(t)
				b.crash()
				test(t, b.dir, b.buffer)
			})
		}
	})
}

func copyOfLog(t *testing.T, dir string) string {
	t.Helper()
	require.NoError(t, testenv.CopyLive(dir+"-copy", dir))
	t.Cleanup(func() { _ = os.RemoveAll(dir + "-copy") })
	return dir + "-copy"
}

func requireUnchanged(t *testing.T, path string, before []byte) {
	t.Helper()
	require.True(t, bytes.Equal(before, contentOf(t, path)), "%s changed", path)
}

// requireRecovered checks that the log opens with all of strand's records, and goes on with buffer.
func requireRecovered(t *testing.T, dir, buffer string) {
	t.Helper()
	report, err := wal.Verify(t.Context(), dir, &wal.Options{BufferPath: buffer})
	require.NoError(t, err)
	require.Equal(t, wal.Report{First: 1, Next: 51, LostFrom: 51, LostTo: 51}, report)
	opts := wal.Options{BufferPath: buffer}
	if buffer != "" {
		opts.BufferSize = 2 * smallBuffer
	}
	log := openLog(t, dir, opts)
	assert.False(t, log.Recovery().Clean)
	assert.Equal(t, buffer, log.Stats().Buffer.Path)
	appendAll(t, log, [][]byte{kilo(51)})
	requireRecords(t, log, kilos(51))
	require.NoError(t, log.Close())
}

// requireLost checks that the log says why it will not open, and that Repair keeps the segments' records.
func requireLost(t *testing.T, dir, buffer, why string) {
	t.Helper()
	for _, opts := range []wal.Options{{}, {ReadOnly: true}, {BufferPath: buffer + "-new"}} {
		var err error
		if opts.ReadOnly { // it serves what the segments hold, and then says that there may be more
			log := openLog(t, dir, opts)
			_, err = log.Read(41)
			require.NoError(t, log.Close())
		} else {
			err = openError(t, dir, opts)
		}
		require.ErrorIs(t, err, wal.ErrCorrupt)
		require.ErrorContains(t, err, why)
		require.ErrorContains(t, err, "pmemwal salvage "+dir+" --apply")
		var damage *wal.CorruptionError
		require.ErrorAs(t, err, &damage)
		require.Equal(t, buffer, damage.Path)
	}
	require.NoFileExists(t, buffer+"-new")
	before, _ := os.ReadFile(buffer)
	requireRepair(t, dir, kilos(50), buffer, 41)
	after, _ := os.ReadFile(buffer)
	require.True(t, bytes.Equal(before, after), "Repair changed a buffer that is not the log's")
}

func TestCrashedLogFindsItsBuffer(t *testing.T) {
	afterBufferedCrash(t, map[string]func(*testing.T, string, string){
		"with the path": requireRecovered,
		"without it": func(t *testing.T, dir, buffer string) {
			requireRecovered(t, dir, "")
			openLog(t, dir+"2", wal.Options{BufferPath: buffer}) // it has been released
		},
		"with another": func(t *testing.T, dir, buffer string) {
			requireRecovered(t, dir, buffer+"2")
			openLog(t, dir+"2", wal.Options{BufferPath: buffer})
		},
		"buffer moved": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.Rename(buffer, buffer+"2"))
			require.ErrorContains(t, openError(t, dir, wal.Options{BufferPath: buffer}), "bring it back")
			require.NoFileExists(t, buffer)
			requireRecovered(t, dir, buffer+"2")
		},
		"log moved": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.Rename(dir, dir+"2"))
			require.ErrorContains(t, openError(t, dir+"2", wal.Options{}), "if the log has moved, give its path")
			requireRecovered(t, dir+"2", buffer)
		},
		"after another log asked for it": func(t *testing.T, dir, buffer string) {
			before := contentOf(t, buffer)
			err := openError(t, dir+"2", wal.Options{BufferPath: buffer})
			require.ErrorIs(t, err, fs.ErrExist)
			require.ErrorContains(t, err, "open and close that log")
			requireUnchanged(t, buffer, before)
			requireRecovered(t, dir, "")
			openLog(t, dir+"2", wal.Options{BufferPath: buffer})
		},
		"after a needless repair": func(t *testing.T, dir, buffer string) {
			report, err := wal.Repair(t.Context(), dir, nil)
			require.NoError(t, err)
			require.Empty(t, report.Damage)
			requireRecovered(t, dir, buffer)
		},
	})
}

func TestLostBufferIsReportedAndRepaired(t *testing.T) {
	t.Parallel()
	afterBufferedCrash(t, map[string]func(*testing.T, string, string){
		"missing": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.Remove(buffer))
			requireLost(t, dir, buffer, "is missing")
		},
		"wiped": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.WriteFile(buffer, make([]byte, smallBuffer), 0o600))
			requireLost(t, dir, buffer, "is wiped")
		},
		"cut short": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.Truncate(buffer, 8192))
			requireLost(t, dir, buffer, "is cut short")
		},
		"released since the backup": func(t *testing.T, dir, buffer string) {
			backup := copyOfLog(t, dir)
			requireRecovered(t, dir, buffer)
			require.NoError(t, os.RemoveAll(dir))
			require.NoError(t, os.Rename(backup, dir))
			requireLost(t, dir, buffer, "is stale")
		},
		"from another Open": func(t *testing.T, dir, buffer string) {
			backup := copyOfLog(t, dir)
			moved := dir + "2"
			require.NoError(t, os.Rename(dir, moved))
			openLog(t, moved, wal.Options{BufferPath: buffer})
			require.NoError(t, os.Rename(backup, dir))
			requireLost(t, dir, buffer, "is stale")
		},
		"a running log's": func(t *testing.T, dir, buffer string) {
			require.NoError(t, os.Remove(buffer))
			other := openLog(t, dir+"2", wal.Options{BufferPath: buffer, BufferSize: smallBuffer})
			requireLost(t, dir, buffer, "belongs to log "+other.Stats().ID)
		},
		"a crashed log's": func(t *testing.T, dir, buffer string) {
			other := openBuffered(t, testenv.MemDir(t))
			other.crash()
			require.NoError(t, os.Rename(other.buffer, buffer))
			requireLost(t, dir, buffer, "belongs to log "+other.Stats().ID)
		},
		"the original's": func(t *testing.T, dir, buffer string) {
			copied := copyOfLog(t, dir)
			require.ErrorContains(t, openError(t, copied, wal.Options{BufferPath: buffer}), "of which this is a copy")
			requireLost(t, copied, buffer, "log in "+dir)
			requireRecovered(t, dir, buffer)
		},
	})
}

func TestRepairBeforeTheRingReleasesTheBuffer(t *testing.T) {
	afterBufferedCrash(t, map[string]func(*testing.T, string, string){
		"damaged segment": func(t *testing.T, dir, buffer string) {
			path, offset := placeOf(t, dir, kilo(10))
			xorByte(t, path, offset+100, 1)
			assert.EqualValues(t, 51, requireRepair(t, dir, kilos(50), path, 10).LostTo)
			openLog(t, dir+"2", wal.Options{BufferPath: buffer})
		},
		"damaged ring": func(t *testing.T, dir, buffer string) {
			xorByte(t, buffer, int64(bytes.Index(contentOf(t, buffer), kilo(45)))+100, 1)
			report, err := wal.Verify(t.Context(), dir, nil)
			require.NoError(t, err)
			require.NotEmpty(t, report.Damage)
			assert.EqualValues(t, 45, report.Damage[0].Index)
			requireRepair(t, dir, kilos(50), report.Damage[0].Path, 45)
		},
	})
}

func TestBufferOfARunningLogIsLocked(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		b := openBuffered(t, root)
		b.strand(t)
		copied := copyOfLog(t, b.dir)
		for _, dir := range []string{b.dir + "2", copied} {
			err := openError(t, dir, wal.Options{BufferPath: b.buffer})
			require.ErrorIs(t, err, wal.ErrLocked)
			require.ErrorContains(t, err, b.buffer+"; each log needs its own")
		}
		_, err := wal.Repair(t.Context(), b.dir, nil)
		require.ErrorIs(t, err, wal.ErrLocked)
		requireLost(t, copied, b.buffer, "log in "+b.dir)
		b.crash()
		requireRecovered(t, b.dir, b.buffer)
	})
}

func TestBufferIsAddedResizedAndRemoved(t *testing.T) {
	t.Parallel()
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		dir, buffer, records := filepath.Join(root, "log"), filepath.Join(root, "buffer"), sampleRecords(350)
		for i, step := range []struct {
			path           string
			size, wantSize int64
		}{
			{}, {buffer, 0, 16 << 20}, {buffer, smallBuffer + 4095, smallBuffer}, {buffer, 0, smallBuffer},
			{buffer, 1 << 20, 1 << 20}, {buffer + "2", smallBuffer, smallBuffer}, {},
		} {
			log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, BufferPath: step.path, BufferSize: step.size})
			assert.True(t, log.Recovery().Clean)
			assert.Equal(t, max(step.wantSize-4096, 0), log.Stats().Buffer.Capacity)
			appendAll(t, log, records[50*i:50*i+50])
			require.NoError(t, log.Close())
			if step.path != "" {
				info, err := os.Stat(step.path)
				require.NoError(t, err)
				assert.Equal(t, step.wantSize, info.Size())
			}
			alone := testenv.MemDir(t)
			require.NoError(t, os.CopyFS(alone, os.DirFS(dir)))
			requireRecords(t, openLog(t, alone, wal.Options{ReadOnly: true}), records[:50*i+50])
		}
	})
}

func TestOtherDataIsNeverFormatted(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		dir, path := filepath.Join(root, "log"), filepath.Join(root, "precious")
		opts := wal.Options{BufferPath: path, BufferSize: smallBuffer}
		for name, content := range map[string][]byte{
			"one byte":               {1},
			"text":                   pattern("precious;", 2*smallBuffer),
			"data beyond BufferSize": append(make([]byte, 1<<20), 1),
			// A tar file starts with the name of its first entry.
			"an archive of pmemkit": append([]byte("pmemkit-1.0/"), make([]byte, smallBuffer)...),
		} {
			require.NoError(t, os.WriteFile(path, content, 0o600))
			err := openError(t, dir, opts)
			require.ErrorIs(t, err, fs.ErrExist, name)
			require.ErrorContains(t, err, path+": ", name)
			require.ErrorContains(t, err, "to hand it over, delete it or zero", name)
			requireUnchanged(t, path, content)
		}
		for _, size := range []int{0, 100, 2 * smallBuffer} {
			require.NoError(t, os.WriteFile(path, make([]byte, size), 0o600))
			require.NoError(t, openLog(t, dir, opts).Close())
		}
	})
}

func TestBadBufferOptions(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		dir, buffer := filepath.Join(root, "log"), filepath.Join(root, "buffer")
		for _, opts := range []wal.Options{
			{BufferSize: smallBuffer},
			{BufferPath: buffer, BufferSize: -1},
			{BufferPath: buffer, BufferSize: smallBuffer - 1},
			{BufferPath: buffer, BufferSize: 4<<30 + 1},
			{BufferPath: root + strings.Repeat("/long", 400)},
		} {
			require.Error(t, openError(t, dir, opts))
			require.NoDirExists(t, dir, "%+v", opts)
		}
		log := openLog(t, dir, wal.Options{})
		appendAll(t, log, kilos(3))
		require.NoError(t, log.Close())

		require.ErrorIs(t, openError(t, dir, wal.Options{BufferPath: filepath.Join(root, "typo", "buffer")}), fs.ErrNotExist)
		for _, path := range append(segmentPaths(t, dir), root, dir, filepath.Join(dir, "control"), filepath.Join(dir, "lock")) {
			require.ErrorContains(t, openError(t, dir, wal.Options{BufferPath: path}), path)
		}
		err := openError(t, dir, wal.Options{BufferPath: buffer, RequirePmem: true})
		require.ErrorIs(t, err, pmem.ErrNotPmem)
		require.ErrorContains(t, err, buffer)
		require.NoFileExists(t, buffer)

		log = openLog(t, dir, wal.Options{BufferPath: buffer, BufferSize: smallBuffer})
		assert.True(t, log.Recovery().Clean, "a refusal leaves the log as it is")
		requireRecords(t, log, kilos(3))
		err = openError(t, dir, wal.Options{ReadOnly: true, RequirePmem: true})
		require.ErrorIs(t, err, pmem.ErrNotPmem)
		require.ErrorContains(t, err, buffer)
	})
}

func TestVersion1BufferIsRecovered(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		archive, err := zip.OpenReader("testdata/v1/buffered.zip")
		require.NoError(t, err)
		defer archive.Close()
		require.NoError(t, os.CopyFS(root, archive))
		dir, buffer := filepath.Join(root, "log"), filepath.Join(root, "buffer")
		require.False(t, inSegments(t, dir, kilo(481)))

		requireRecords(t, openLog(t, dir, wal.Options{ReadOnly: true, BufferPath: buffer}), kilos(535))
		log := openLog(t, dir, wal.Options{BufferPath: buffer})
		assert.Equal(t, wal.Recovery{Next: 536}, log.Recovery())
		appendAll(t, log, kilos(600)[535:])
		require.NoError(t, log.Close())
		requireRecords(t, openLog(t, dir, wal.Options{}), kilos(600))
		requireFlawless(t, dir)
	})
}
