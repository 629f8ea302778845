package fileio

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// model is a File beside the bytes that it should hold.
type model struct {
	file *File
	want []byte
	next int // the end of the last write
}

// span favours appends and the edges of blocks.
func (m *model) span(t *rapid.T) (off, n int) {
	nearEdge := rapid.Custom(func(t *rapid.T) int {
		return rapid.IntRange(0, 5).Draw(t, "block")*minBlock + rapid.IntRange(-1, 1).Draw(t, "by")
	})
	off = rapid.OneOf(rapid.Just(m.next), rapid.IntRange(0, len(m.want)), nearEdge).Draw(t, "off")
	off = min(max(off, 0), len(m.want))
	end := rapid.OneOf(rapid.IntRange(off, off+200), rapid.IntRange(off, len(m.want)), nearEdge).Draw(t, "end")
	return off, min(max(end, off), len(m.want)) - off
}

func (m *model) drawWrite(t *rapid.T) ([]byte, int64) {
	off, n := m.span(t)
	p := noise(rapid.Byte().Draw(t, "seed"), n)
	m.next = off + copy(m.want[off:], p)
	return p, int64(off)
}

func (m *model) writeAt(t *rapid.T) {
	p, off := m.drawWrite(t)
	write(t, m.file, p, off)
}

func (m *model) writeGather(t *rapid.T) {
	p, off := m.drawWrite(t)
	cut := rapid.IntRange(0, len(p)).Draw(t, "cut")
	n, err := m.file.WriteGather([][]byte{nil, p[:cut], {}, p[cut:], nil}, off)
	require.NoError(t, err)
	require.Equal(t, len(p), n)
}

func (m *model) writeTail(t *rapid.T) {
	p, off := m.drawWrite(t)
	require.NoError(t, m.file.WriteTail(p, off))
	if b, end := m.file.blocks, int64(m.next); b != nil && len(p) > 0 && end < b.whole {
		clear(m.want[end:alignUp(end, b.block)])
	}
}

func (m *model) readAt(t *rapid.T) {
	off, n := m.span(t)
	got := make([]byte, n+rapid.IntRange(0, 1).Draw(t, "extra"))
	want := slices.Clone(got)
	wantN, wantErr := bytes.NewReader(m.want).ReadAt(want, int64(off))
	if len(got) == 0 {
		wantErr = nil
	}
	gotN, err := m.file.ReadAt(got, int64(off))
	require.Equal(t, wantErr, err)
	requireBytes(t, want[:wantN], got[:gotN])
}

func TestAgainstModel(t *testing.T) {
	eachMethod(t, func(t *testing.T, method Method) {
		path := newFile(t, nil)
		rapid.Check(t, func(t *rapid.T) {
			size := rapid.SampledFrom([]int{4 * minBlock, 4*minBlock + 700, minBlock, minBlock - 1, 1}).Draw(t, "size")
			m := &model{want: noise(0, size)}
			require.NoError(t, os.WriteFile(path, m.want, 0o600))
			var err error
			m.file, err = Open(path, Options{Method: method})
			require.NoError(t, err)
			defer m.file.Close()
			t.Repeat(map[string]func(*rapid.T){
				"WriteAt":     m.writeAt,
				"WriteGather": m.writeGather,
				"WriteTail":   m.writeTail,
				"ReadAt":      m.readAt,
				"Sync":        func(t *rapid.T) { require.NoError(t, m.file.Sync()) },
				"DropCache":   func(t *rapid.T) { require.NoError(t, m.file.DropCache(0, int64(size))) },
			})
			require.NoError(t, m.file.Sync())
			requireContent(t, path, m.want)
		})
	})
}

func TestLargerThanTheStagingBuffer(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		want := noise(1, 2*maxStaging+3*minBlock+5)
		f := open(t, newFile(t, want), Options{Method: m})
		p := noise(2, len(want)-102)
		copy(want[100:], p)
		_, err := f.WriteGather([][]byte{p[:maxStaging+7], p[maxStaging+7:]}, 100)
		require.NoError(t, err)
		got := make([]byte, len(want))
		n, err := f.ReadAt(got, 3)
		require.ErrorIs(t, err, io.EOF)
		requireBytes(t, want[3:], got[:n])
		assert.LessOrEqual(t, cap(f.blocks.staging), maxStaging)
	}, OpenDirect)
}

func TestWritersShareBlocks(t *testing.T) {
	const writers, slots, slot = 8, 12, 101
	eachMethod(t, func(t *testing.T, m Method) {
		want := noise(1, writers*slots*slot)
		path := newFile(t, make([]byte, len(want)))
		f := open(t, path, Options{Method: m})
		var wg sync.WaitGroup
		for w := range writers {
			wg.Go(func() {
				got := make([]byte, slot)
				for off := w * slot; off < len(want); off += writers * slot {
					_, err := f.WriteAt(want[off:off+slot], int64(off))
					assert.NoError(t, err)
					assert.NoError(t, f.Sync())
					_, err = f.ReadAt(got, int64(off))
					assert.NoError(t, err)
					assert.Equal(t, want[off:off+slot], got)
				}
			})
		}
		wg.Wait()
		requireContent(t, path, want)
	})
}

func TestCloseRacesWithCalls(t *testing.T) {
	eachMethod(t, func(t *testing.T, m Method) {
		f := open(t, newFile(t, make([]byte, 2*minBlock)), Options{Method: m})
		var started, ended sync.WaitGroup
		for _, call := range []func() error{
			func() error { _, err := f.WriteAt([]byte("a"), 1); return err },
			func() error { _, err := f.WriteGather([][]byte{{1}, {2}}, 9); return err },
			func() error { _, err := f.ReadAt(make([]byte, 9), 0); return err },
			func() error { return f.WriteTail([]byte("b"), minBlock) },
			func() error { return f.DropCache(0, minBlock) },
			f.Sync,
		} {
			started.Add(1)
			ended.Go(func() {
				err := call()
				started.Done()
				for err == nil {
					err = call()
				}
				assert.ErrorIs(t, err, fs.ErrClosed)
			})
		}
		started.Wait()
		assert.NoError(t, f.Close())
		ended.Wait()
		assert.ErrorIs(t, f.Close(), fs.ErrClosed)
	})
}
