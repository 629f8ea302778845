package pmem_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
)

// writers are the ways to write p at off.
var writers = map[string]func(r *pmem.Region, p []byte, off int64) error{
	"WriteAt": func(r *pmem.Region, p []byte, off int64) error { return errorOf(r.WriteAt(p, off)) },
	"WriteGather": func(r *pmem.Region, p []byte, off int64) error {
		return errorOf(r.WriteGather([][]byte{p[:len(p)/3], nil, p[len(p)/3:]}, off))
	},
	"Batch": func(r *pmem.Region, p []byte, off int64) error {
		return r.Batch(func(w io.WriterAt) error { return errorOf(w.WriteAt(p, off)) })
	},
}

func TestWritesKeepTheirNeighbours(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: 16 << 10})
		want := make([]byte, r.Size())
		random := rand.NewChaCha8([32]byte{})
		for name, write := range writers {
			for off := range int64(130) {
				for _, n := range []int{0, 1, 8, 63, 64, 65, 128, 257, 4096, 9001} {
					p := make([]byte, n)
					_, _ = random.Read(p)
					copy(want[off:], p)
					require.NoError(t, write(r, p, off))
					if !bytes.Equal(want, r.Bytes()) {
						t.Fatalf("%s of %d bytes at %d left other bytes", name, n, off)
					}
				}
			}
		}
		require.NoError(t, r.StoreUint64(16, 0x0102030405060708))
		binary.NativeEndian.PutUint64(want[16:], 0x0102030405060708)
		assert.Equal(t, want, contents(t, path))
	})
}

func TestBounds(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: 100})
		for _, off := range []int64{-1, math.MinInt64, 97, 104, math.MaxInt64} {
			for name, write := range writers {
				err := write(r, []byte("four"), off)
				assert.ErrorIs(t, err, fs.ErrInvalid, name)
				assert.ErrorContains(t, err, path)
			}
			assert.ErrorIs(t, r.Persist(off, 4), fs.ErrInvalid)
			assert.ErrorIs(t, r.PersistExtents(pmem.Extent{Off: off, Len: 4}), fs.ErrInvalid)
			assert.ErrorIs(t, r.StoreUint64(off, 1), fs.ErrInvalid)
			assert.ErrorIs(t, errorOf(r.LoadUint64(off)), fs.ErrInvalid)
		}
		assert.ErrorIs(t, r.Persist(8, -1), fs.ErrInvalid)
		assert.ErrorIs(t, r.StoreUint64(4, 1), fs.ErrInvalid)
		assert.ErrorContains(t, errorOf(r.LoadUint64(4)), "not a multiple of 8")
		assert.ErrorContains(t, errorOf(r.LoadUint64(96)), "outside the region")
		assert.ErrorIs(t, r.Batch(nil), fs.ErrInvalid)
		assert.ErrorIs(t, errorOf(r.ReadAt(nil, -1)), fs.ErrInvalid)
		assert.Equal(t, make([]byte, 100), r.Bytes())

		assert.NoError(t, errorOf(r.WriteAt(nil, 100)))
		require.NoError(t, errorOf(r.WriteAt([]byte("end"), 97)))
		p := make([]byte, 8)
		n, err := r.ReadAt(p, 97)
		assert.Equal(t, io.EOF, err)
		assert.Equal(t, "end", string(p[:n]))
		assert.Equal(t, io.EOF, errorOf(r.ReadAt(p, math.MaxInt64)))
	})
}

func assertWritesFail(t *testing.T, r *pmem.Region, want error) {
	t.Helper()
	for name, write := range writers {
		assert.ErrorIs(t, write(r, []byte("x"), 0), want, name)
	}
	assert.ErrorIs(t, r.StoreUint64(0, 1), want)
	assert.ErrorIs(t, r.Persist(0, 1), want)
	assert.ErrorIs(t, r.PersistExtents(pmem.Extent{Len: 1}), want)
}

func TestReadOnly(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		writer := mustMap(t, path, &pmem.Options{Size: 8})
		reader := mustMap(t, path, &pmem.Options{ReadOnly: true})
		assert.Equal(t, writer.Medium(), reader.Medium())
		require.NoError(t, errorOf(writer.WriteAt([]byte("8 shared"), 0)))
		assertWritesFail(t, reader, fs.ErrPermission)
		assert.Equal(t, "8 shared", string(reader.Bytes()))
		word, err := reader.LoadUint64(0)
		require.NoError(t, err)
		assert.Equal(t, binary.NativeEndian.Uint64([]byte("8 shared")), word)
	})
}

func TestShrunkenFileIsAnError(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems refuse to shrink a mapped file, or keep its pages")
	}
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: regionSize})
		require.NoError(t, os.Truncate(path, 0))
		for name, write := range writers {
			err := write(r, make([]byte, 1000), 0)
			assert.ErrorIs(t, err, syscall.EIO, name)
			assert.ErrorContains(t, err, path)
		}
		assert.ErrorIs(t, r.StoreUint64(0, 1), syscall.EIO)
		assert.ErrorIs(t, errorOf(r.ReadAt(make([]byte, 1), 0)), syscall.EIO)
		assert.ErrorIs(t, errorOf(r.LoadUint64(0)), syscall.EIO)
		require.NoError(t, os.Truncate(path, regionSize))
		assert.NoError(t, r.StoreUint64(0, 1), "a fault is not final")
	})
}

func TestCloseRacesWithCalls(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: regionSize})
		var started, done sync.WaitGroup
		for _, write := range writers {
			started.Add(1)
			done.Go(func() {
				p := make([]byte, 300)
				err := write(r, p, 0)
				started.Done()
				for err == nil {
					err = errors.Join(write(r, p, 0), errorOf(r.ReadAt(p, 0)), r.StoreUint64(512, 1))
				}
				assert.ErrorIs(t, err, fs.ErrClosed)
			})
		}
		started.Wait()
		require.NoError(t, r.Close())
		done.Wait()
		assertWritesFail(t, r, fs.ErrClosed)
		assert.ErrorIs(t, r.Close(), fs.ErrClosed)
		assert.ErrorIs(t, errorOf(r.LoadUint64(0)), fs.ErrClosed)
		assert.Nil(t, r.Bytes())
	})
}

func TestWritesDoNotAllocate(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: regionSize})
		shared := make([]byte, 100)
		var err error
		assert.Zero(t, testing.AllocsPerRun(20, func() {
			var p [200]byte
			extents := [16]pmem.Extent{}
			for i := range extents {
				extents[i] = pmem.Extent{Off: int64(i) * 100, Len: 8}
			}
			err = errors.Join(err,
				errorOf(r.WriteAt(p[:], 3)), errorOf(r.WriteGather([][]byte{p[:9], p[9:]}, 3)),
				errorOf(r.ReadAt(p[:], 3)), r.StoreUint64(8, 1), r.Persist(0, 99),
				errorOf(r.LoadUint64(8)), r.PersistExtents(extents[:]...),
				r.Batch(func(w io.WriterAt) error { return errorOf(w.WriteAt(shared, 0)) }))
		}))
		assert.NoError(t, err)
	})
}

func TestLoadUint64NeverSeesHalfAStore(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: 8})
		const last, bothHalves = 2000, 1<<32 + 1
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			for n := range uint64(last + 1) {
				assert.NoError(t, r.StoreUint64(0, n*bothHalves))
			}
		})
		for word := uint64(0); word != last*bothHalves && !t.Failed(); {
			var err error
			word, err = r.LoadUint64(0)
			require.NoError(t, err)
			require.Zero(t, word%bothHalves)
		}
	})
}

func TestPersistExtentsChecksAllBeforeFlushingAny(t *testing.T) {
	for _, isPmem := range []bool{false, true} {
		fsys := &fakeFS{isPmem: isPmem}
		r := mustMap(t, fsys.mount(t), &pmem.Options{Size: 4096})
		fsys.events = nil
		for _, bad := range []pmem.Extent{{Off: 4090, Len: 7}, {Off: 4097}, {Off: 8, Len: -1}, {Off: 8, Len: math.MaxInt64}} {
			assert.ErrorIs(t, r.PersistExtents(pmem.Extent{Len: 8}, bad), fs.ErrInvalid)
		}
		assert.NoError(t, r.PersistExtents())
		assert.NoError(t, r.PersistExtents(pmem.Extent{Off: 4096}))
		assert.Empty(t, fsys.events)
	}
}

func TestFailedMsyncOfExtentsIsFinal(t *testing.T) {
	fsys := &fakeFS{refuse: map[string]error{"msync 64+3": syscall.EIO}}
	r := mustMap(t, fsys.mount(t), &pmem.Options{Size: 4096})
	assert.ErrorIs(t, r.PersistExtents(pmem.Extent{Off: 64, Len: 3}), syscall.EIO)
	assertWritesFail(t, r, syscall.EIO)
}

func TestFailedMsyncIsFinal(t *testing.T) {
	for name, write := range writers {
		fsys := &fakeFS{refuse: map[string]error{"msync 64+3": syscall.EIO}}
		r := mustMap(t, fsys.mount(t), &pmem.Options{Size: 4096})
		assert.ErrorIs(t, write(r, []byte("abc"), 64), syscall.EIO, name)
		fsys.refuse = nil
		assertWritesFail(t, r, syscall.EIO)
		assert.NoError(t, errorOf(r.ReadAt(make([]byte, 1), 0)))
	}
}

// The kernel tells only one of two overlapping msyncs that their page was lost.
func TestOverlappingMsyncSharesTheFailure(t *testing.T) {
	failing, succeeded := make(chan struct{}), make(chan struct{})
	fsys := &fakeFS{onMsync: func(off int64) error {
		if off != 0 {
			close(succeeded)
			return nil
		}
		close(failing)
		<-succeeded
		time.Sleep(10 * time.Millisecond)
		return syscall.EIO
	}}
	r := mustMap(t, fsys.mount(t), &pmem.Options{Size: 4096})
	var wg sync.WaitGroup
	wg.Go(func() { assert.ErrorIs(t, r.Persist(0, 8), syscall.EIO) })
	<-failing
	assert.ErrorIs(t, r.Persist(8, 8), syscall.EIO)
	wg.Wait()
}
