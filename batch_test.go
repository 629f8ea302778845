package pmem_test

import (
	"errors"
	"io"
	"io/fs"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
)

func TestBarriers(t *testing.T) {
	p := []byte("four")
	scatter := func(w io.WriterAt) error {
		return errors.Join(errorOf(w.WriteAt(p, 500)), errorOf(w.WriteAt(p, 100)), errorOf(w.WriteAt(p, 104)))
	}
	for name, c := range map[string]struct {
		call           func(r *pmem.Region) error
		onFile, onPmem string
	}{
		"WriteAt": {
			func(r *pmem.Region) error { return errorOf(r.WriteAt(p, 3)) },
			"msync 3+4", "flush 3+4, fence",
		},
		"WriteGather": {
			func(r *pmem.Region) error { return errorOf(r.WriteGather([][]byte{p, p}, 3)) },
			"msync 3+8", "flush 3+4, flush 7+4, fence",
		},
		"Persist": {
			func(r *pmem.Region) error { return r.Persist(5, 70) },
			"msync 5+70", "flush 5+70, fence",
		},
		"PersistExtents": {
			func(r *pmem.Region) error {
				return r.PersistExtents(pmem.Extent{Off: 500, Len: 4}, pmem.Extent{Off: 4000}, pmem.Extent{Off: 100, Len: 8})
			},
			"msync 100+404", "flush 500+4, flush 100+8, fence",
		},
		"Batch": {
			func(r *pmem.Region) error { return r.Batch(scatter) },
			"msync 100+404", "flush 500+4, flush 100+8, fence",
		},
		"StoreUint64 publishes an open batch": {
			func(r *pmem.Region) error {
				return r.Batch(func(w io.WriterAt) error { return errors.Join(scatter(w), r.StoreUint64(0, 1)) })
			},
			"msync 100+404, msync 0+8", "flush 500+4, flush 100+8, fence, flush 0+8, fence",
		},
	} {
		for isPmem, want := range map[bool]string{false: c.onFile, true: c.onPmem} {
			fsys := &fakeFS{isPmem: isPmem}
			r := mustMap(t, fsys.mount(t), &pmem.Options{Size: 4096})
			fsys.events = nil
			require.NoError(t, c.call(r))
			assert.Equal(t, want, strings.Join(fsys.events, ", "), name)
		}
	}
}

func TestBatchThatFailsIsStillDurable(t *testing.T) {
	fsys := &fakeFS{}
	r := mustMap(t, fsys.mount(t), &pmem.Options{Size: 4096})
	fsys.events = nil
	var kept io.WriterAt
	assert.Equal(t, assert.AnError, r.Batch(func(w io.WriterAt) error {
		kept = w
		require.NoError(t, errorOf(w.WriteAt([]byte("a"), 1)))
		return assert.AnError
	}))
	assert.Panics(t, func() {
		_ = r.Batch(func(w io.WriterAt) error { panic(errorOf(w.WriteAt([]byte("b"), 2))) })
	})
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = r.Batch(func(w io.WriterAt) error {
			assert.NoError(t, errorOf(w.WriteAt([]byte("c"), 3)))
			runtime.Goexit()
			return nil
		})
	}()
	<-exited
	assert.Equal(t, []string{"msync 1+1", "msync 2+1", "msync 3+1"}, fsys.events)
	assert.ErrorIs(t, errorOf(kept.WriteAt([]byte("late"), 0)), fs.ErrInvalid)
}

func TestCallsInsideBatch(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: regionSize})
		want := make([]byte, regionSize)
		require.NoError(t, r.Batch(func(w io.WriterAt) error {
			var wg sync.WaitGroup
			for start := range int64(4) {
				wg.Go(func() {
					for off := start; off < regionSize; off += 100 {
						want[off] = 7
						assert.NoError(t, errorOf(w.WriteAt([]byte{7}, off)))
					}
				})
			}
			wg.Wait()
			return errors.Join(writers["Batch"](r, []byte{7}, 0), writers["WriteAt"](r, []byte{7}, 1))
		}))
		assert.Equal(t, want, contents(t, path))

		err := r.Batch(func(w io.WriterAt) error {
			require.NoError(t, errorOf(w.WriteAt([]byte{1}, 0)))
			return r.Close()
		})
		assert.ErrorIs(t, err, fs.ErrClosed)
	})
}
