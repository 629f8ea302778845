//go:build inguest && linux

package inside

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// poison marks the page at off in a file as bad media. Only mappings made afterwards notice.
func poison(t *testing.T, path string, off int64) {
	t.Helper()
	const fiemap, sector = 0xc020660b, 512 // FS_IOC_FIEMAP
	f, err := os.Open(path)
	require.NoError(t, err)
	defer f.Close()
	query := struct {
		start, length           uint64
		_, mapped, room, _      uint32
		logical, physical, size uint64
		_                       [32]byte
	}{start: uint64(off - off%page), length: page, room: 1}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), fiemap, uintptr(unsafe.Pointer(&query)))
	require.Zero(t, errno)
	require.EqualValues(t, 1, query.mapped, "%s has a hole at %d", path, off)

	list := filepath.Join("/sys/block", filepath.Base(setting(t, "PMEM_DEVICE")), "badblocks")
	entry := fmt.Appendf(nil, "%d %d\n", (query.physical+query.start-query.logical)/sector, page/sector)
	require.NoError(t, os.WriteFile(list, entry, 0))
	_, err = f.ReadAt(make([]byte, 1), off)
	require.ErrorIs(t, err, unix.EIO, "the poison did not take")

	// Nothing clears poison here, so the block must stay in use when Salvage replaces the file. A mount
	// holds it beyond this process, and unlike a second name gives Salvage no other reason to do that.
	holder, err := os.CreateTemp("/tmp", "poisoned")
	require.NoError(t, err)
	require.NoError(t, holder.Close())
	require.NoError(t, unix.Mount(path, holder.Name(), "", unix.MS_BIND, ""))
}

func TestPoison(t *testing.T) {
	root := setting(t, "PMEM_DIR")
	t.Run("region", func(t *testing.T) { testPoisonedRegion(t, newDir(t, root)) })
	t.Run("file", func(t *testing.T) { testPoisonedFile(t, newDir(t, root)) })
	t.Run("append", func(t *testing.T) { testAppendOverPoison(t, newDir(t, root)) })
	for _, state := range []string{"closed", "crashed"} {
		for _, index := range []uint64{poisonedLogEnd / 2, poisonedLogEnd - 1} {
			t.Run(fmt.Sprintf("record %d of a %s log", index, state), func(t *testing.T) {
				dir := writeLog(t, root, state == "crashed")
				path, off := locate(t, dir, index)
				poison(t, path, off)
				checkNotShorter(t, dir)
			})
		}
	}
}

func writeOnes(t *testing.T, path string) {
	require.NoError(t, os.WriteFile(path, bytes.Repeat([]byte{1}, 16*page), 0o600))
}

func testPoisonedRegion(t *testing.T, dir string) {
	const bad = 8 * page
	path := filepath.Join(dir, "region")
	writeOnes(t, path)
	poison(t, path, bad)
	r, err := pmem.Map(path, &pmem.Options{RequirePmem: true})
	require.NoError(t, err)
	for _, size := range []int{8, page} { // cached and non-temporal stores
		buf := make([]byte, size)
		_, err = r.ReadAt(buf, bad-4)
		require.ErrorIs(t, err, unix.EIO)
		require.ErrorContains(t, err, path)
		_, err = r.WriteAt(buf, bad)
		require.ErrorIs(t, err, unix.EIO)
		require.ErrorIs(t, r.Batch(func(w io.WriterAt) error {
			_, err := w.WriteAt(buf, bad)
			return err
		}), unix.EIO)
	}
	require.ErrorIs(t, r.StoreUint64(bad, 1), unix.EIO)
	good := make([]byte, 2)
	_, err = r.ReadAt(good, bad+page)
	require.NoError(t, err)
	require.Equal(t, []byte{1, 1}, good)
	require.NoError(t, r.Close())
}

func testPoisonedFile(t *testing.T, dir string) {
	const bad = 8 * page
	path := filepath.Join(dir, "file")
	writeOnes(t, path)
	poison(t, path, bad)
	for _, method := range walfile.Methods() {
		f, err := walfile.Open(path, &walfile.Options{Method: method})
		require.NoError(t, err, method)
		_, err = f.ReadAt(make([]byte, 100), bad)
		require.ErrorIs(t, err, unix.EIO, method)
		_, err = f.WriteAt([]byte("part of a page"), bad+1)
		// The kernel's own write to part of a bad page fails with EFAULT.
		mapped := method == walfile.Msync || method == walfile.PmemDrain
		require.True(t, errors.Is(err, unix.EIO) || !mapped && errors.Is(err, unix.EFAULT), "%v: %v", method, err)
		require.ErrorIs(t, f.Sync(), errors.Unwrap(err), "%v: the failure is not final", method)
		require.NoError(t, f.Close(), method)
	}
}

const poisonedLogEnd = 21

// writeLog returns a log whose records are in one segment. A copy of an open log is what a crash would leave.
func writeLog(t *testing.T, root string, crashed bool) string {
	dir := newDir(t, root)
	l, err := wal.Open(dir, logOptions(walfile.Auto))
	require.NoError(t, err)
	appendRange(t, l, 1, poisonedLogEnd, 0)
	if crashed {
		live := dir
		dir = newDir(t, root)
		// The control file goes first: it may come to name a segment that is being prepared.
		for _, pattern := range []string{"control", "lock", "*.wal"} {
			paths, err := filepath.Glob(filepath.Join(live, pattern))
			require.NoError(t, err)
			for _, path := range paths {
				data, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o600))
			}
		}
	}
	require.NoError(t, l.Close())
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.EqualValues(t, poisonedLogEnd, report.Next)
	return dir
}

// locate returns the place of a record's last byte.
func locate(t *testing.T, dir string, index uint64) (path string, off int64) {
	segments, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	require.NotEmpty(t, segments)
	path = slices.Min(segments)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	at := bytes.Index(data, payload(index))
	require.Positive(t, at)
	return path, int64(at + len(payload(index)) - 1)
}

// checkNotShorter accepts an error from Open or from a read, but not a log that ends early.
func checkNotShorter(t *testing.T, dir string) {
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.NotEmpty(t, report.Damage)
	require.ErrorIs(t, report.Damage[0], unix.EIO)
	readOnly := &wal.Options{ReadOnly: true}
	for _, opts := range []*wal.Options{readOnly, logOptions(walfile.Auto), logOptions(walfile.Fdatasync), readOnly} {
		err := readAll(t, dir, opts)
		require.ErrorIs(t, err, unix.EIO, "%+v", opts)
		require.ErrorContains(t, err, dir)
	}
}

func readAll(t *testing.T, dir string, opts *wal.Options) error {
	l, err := wal.Open(dir, opts)
	if err != nil {
		return err
	}
	defer l.Close()
	first, next := l.Bounds()
	require.EqualValues(t, 1, first)
	// Poison can hide where a crashed log ends, and then reading up to that place is an error.
	require.True(t, next == poisonedLogEnd || l.Recovery().Damaged, "the log ends at %d", next)
	for r, err := range l.Records(first) {
		if err != nil {
			return err
		}
		require.Equal(t, payload(r.Index), r.Data)
	}
	return nil
}

// testAppendOverPoison has bad media wait beyond the end of the log, which goes on in another segment.
func testAppendOverPoison(t *testing.T, root string) {
	dir := writeLog(t, root, false)
	path, end := locate(t, dir, poisonedLogEnd-1)
	poison(t, path, end+2*page)
	l, err := wal.Open(dir, logOptions(walfile.Auto))
	require.NoError(t, err)
	record := bytes.Repeat([]byte{1}, 4*page)
	_, err = l.Append(record)
	require.NoError(t, err)
	require.Len(t, l.Segments(), 2)
	require.NoError(t, l.Close())

	l, err = wal.Open(dir, logOptions(walfile.Auto))
	require.NoError(t, err)
	defer l.Close()
	for index := uint64(1); index <= poisonedLogEnd; index++ {
		want := payload(index)
		if index == poisonedLogEnd {
			want = record
		}
		got, err := l.Read(index)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
