package medium

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

// ringRecords is how many records the smallest ring holds.
const ringRecords = (format.MinRingSize - format.RingStart) / testlog.RecordSize

// fixture is an empty log behind the smallest buffer.
type fixture struct {
	*testlog.Log
	t       *testing.T
	spy     *spyfs.FS // of the log's directory
	request Request
	ring    *Ring
	reader  *Source // owns ring
	catalog *segment.Catalog
	sink    *Buffered
	flusher *flusher
}

func newFixture(t *testing.T) *fixture {
	l := testlog.New(t, 1<<20)
	x := &fixture{Log: l, t: t, spy: spyfs.Mount(t, l.Dir), reader: &Source{Dir: l.Dir}}
	x.request = Request{Path: filepath.Join(t.TempDir(), "buffer"), Size: format.MinRingSize, Mode: 0o600, Log: l.State.Log, Home: l.Dir, Epoch: 1}
	dir, err := vfs.OpenDir(l.Dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	lock, err := store.Acquire(dir, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, lock.Close()) })
	tail, err := fileio.Open(l.Path(1), fileio.Options{Method: fileio.Fdatasync})
	require.NoError(t, err)
	x.ring, err = Claim(x.request)
	require.NoError(t, err)
	l.State.Buffer, err = x.ring.Bind(x.request, x.end())
	require.NoError(t, err)
	require.NoError(t, x.reader.Use(x.ring, l.State.Buffer))
	x.catalog = segment.NewCatalog(dir, l.State, l.End(), x.reader)
	x.sink = NewBuffered(x.ring, x.end(), dir, lock)
	x.flusher = x.sink.flusher
	x.sink.Aim(tail)
	x.spy.Take()
	t.Cleanup(func() {
		x.flusher.stop()
		x.catalog.Close()
		_ = tail.Close() // the test may have made it fail
		assert.NoError(t, x.reader.Close())
	})
	return x
}

func (x *fixture) end() format.End { return format.End{Durable: x.End(), Epoch: x.State.Epoch} }

func (x *fixture) head() format.End {
	head, err := x.ring.Head()
	require.NoError(x.t, err)
	return head
}

func TestRingWrapsAtItsCapacity(t *testing.T) {
	x := newFixture(t)
	data, head := testlog.Data(7), x.head()
	offset := 3*x.ring.Capacity() - 100
	require.NoError(t, x.ring.Write(data, offset))
	got := make([]byte, len(data))
	require.NoError(t, x.ring.ReadAt(got, offset))
	assert.Equal(t, data, got)

	file, err := os.ReadFile(x.ring.Path())
	require.NoError(t, err)
	assert.Equal(t, data[:100], file[format.MinRingSize-100:])
	assert.Equal(t, data[100:], file[format.RingStart:][:len(data)-100])
	assert.Equal(t, head, x.head())
}

func TestHeadSurvivesDamageToEitherCopy(t *testing.T) {
	for line := range int64(2) {
		x := newFixture(t)
		x.Encode(1)
		require.NoError(t, x.ring.SetHead(x.end()))
		require.NoError(t, x.ring.mapping.Write([]byte("torn"), format.RingHeads+line*format.Line))
		assert.Equal(t, x.end(), x.head())

		require.NoError(t, x.ring.mapping.Write([]byte("torn"), format.RingHeads+(1-line)*format.Line))
		_, err := x.ring.Head()
		assert.ErrorIs(t, err, format.ErrCorrupt)
	}
}

func TestClaimTakesNoBufferThatMayHoldData(t *testing.T) {
	x := newFixture(t)
	claim := func(change func(*Request)) error {
		request := x.request
		change(&request)
		ring, err := Claim(request)
		if err != nil {
			return err
		}
		return ring.Close()
	}
	same, otherLog := func(*Request) {}, func(r *Request) { r.Log[0]++ }
	assert.ErrorIs(t, claim(same), store.ErrLocked)

	require.NoError(t, x.reader.Close())
	assert.ErrorIs(t, claim(otherLog), fs.ErrExist)
	assert.ErrorIs(t, claim(func(r *Request) { r.Home += "-copy" }), fs.ErrExist)
	assert.ErrorIs(t, claim(func(r *Request) { r.Epoch-- }), fs.ErrExist)
	assert.NoError(t, claim(same))

	x.reader.Writable = true
	require.NoError(t, x.reader.Attach(x.State))
	require.NoError(t, x.reader.Release())
	assert.NoError(t, claim(otherLog))
	assert.ErrorContains(t, x.reader.Attach(x.State), "released")

	foreign := append(make([]byte, format.MinRingSize), 1)
	require.NoError(t, os.WriteFile(x.request.Path, foreign, 0o600))
	assert.ErrorIs(t, claim(same), fs.ErrExist)
	kept, err := os.ReadFile(x.request.Path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(foreign, kept))
}
