package wal_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// onDiskAndPmem runs test with a directory of each kind; Auto picks the method.
func onDiskAndPmem(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("disk", func(t *testing.T) { test(t, t.TempDir()) })
	t.Run("forced pmem", func(t *testing.T) {
		if testenv.WithForce(t, "1") {
			test(t, testenv.MemDir(t))
		}
	})
}

// numbered returns a record whose every byte follows from its serial number.
func numbered(serial uint64) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, serial), pattern(fmt.Sprint(serial), int(serial*617%3000))...)
}

// placement is a record at an index.
type placement struct{ index, serial uint64 }

// crowd is writers, readers, followers and truncations on one log. Whatever anyone reads at an
// index must be a record that Append put there.
type crowd struct {
	t              *testing.T
	log            *wal.Log
	serial         atomic.Uint64
	appended, seen sync.Map // of placement
}

func (c *crowd) write(ctx context.Context, kind int) {
	for range 250 {
		serial := c.serial.Add(2)
		call := [][]byte{numbered(serial - 1), numbered(serial)}
		var last uint64
		var err error
		switch kind % 3 {
		case 0:
			last, err = c.log.Append(call...)
		case 1:
			last, err = c.log.AppendAsync(call...)
		default:
			last, err = c.log.AppendContext(ctx, call...)
		}
		if !assert.NoError(c.t, err) {
			return
		}
		c.appended.Store(placement{last - 1, serial - 1}, true)
		c.appended.Store(placement{last, serial}, true)
	}
}

func (c *crowd) saw(index uint64, data []byte) {
	serial := binary.LittleEndian.Uint64(data)
	assert.True(c.t, bytes.Equal(numbered(serial), data), "record %d", index)
	c.seen.Store(placement{index, serial}, true)
}

func (c *crowd) read(ctx context.Context, log *wal.Log) {
	var buf []byte
	for ctx.Err() == nil {
		runtime.Gosched() // or a writer back from a system call waits for this goroutine's time slice
		first, next := log.Bounds()
		index := first + rand.Uint64N(next-first+1)
		data, err := log.ReadInto(buf, index)
		if !errors.Is(err, wal.ErrNotFound) && assert.NoError(c.t, err) {
			c.saw(index, data)
			buf = data
		}
	}
}

func (c *crowd) follow(ctx context.Context, log *wal.Log) {
	for ctx.Err() == nil {
		next, _ := log.Bounds()
		for record, err := range log.Follow(ctx, next) {
			if errors.Is(err, wal.ErrNotFound) || errors.Is(err, wal.ErrTruncated) || ctx.Err() != nil || !assert.NoError(c.t, err) {
				break
			}
			assert.Equal(c.t, next, record.Index)
			c.saw(record.Index, record.Data)
			next++
		}
	}
}

// truncate acts each time the log has grown a little.
func (c *crowd) truncate(ctx context.Context) {
	for round := 0; ctx.Err() == nil; round++ {
		_, next := c.log.Bounds()
		for _, err := range c.log.Follow(ctx, next+60) {
			assert.True(c.t, err == nil || ctx.Err() != nil, "%v", err)
			break
		}
		switch first, next := c.log.Bounds(); {
		case round%16 == 15:
			assert.NoError(c.t, c.log.Reset(first+1))
		case round%4 == 3:
			assert.NoError(c.t, c.log.TruncateBack(next-(next-first)/4))
		default:
			assert.NoError(c.t, c.log.TruncateFront(first+(next-first)/3))
			assert.NoError(c.t, c.log.SetMeta("round", fmt.Append(nil, round)))
		}
		assert.GreaterOrEqual(c.t, c.log.Stats().LiveBytes, int64(0))
	}
}

func TestWritersReadersFollowersAndTruncation(t *testing.T) {
	t.Parallel()
	onDiskAndPmem(t, func(t *testing.T, dir string) {
		runCrowd(t, dir, wal.Options{SegmentSize: smallSegment, CacheSize: 64 << 10})
	})
}

func TestCrowdWithABuffer(t *testing.T) {
	t.Parallel()
	onDiskAndPmem(t, func(t *testing.T, dir string) {
		runCrowd(t, dir, wal.Options{SegmentSize: 256 << 10, BufferPath: filepath.Join(dir, "buffer"), BufferSize: 64 << 10, CacheSize: -1})
	})
}

func runCrowd(t *testing.T, dir string, opts wal.Options) {
	c := &crowd{t: t, log: openLog(t, dir, opts)}
	ctx, stop := context.WithCancel(t.Context())
	var writers, others sync.WaitGroup
	for _, log := range []*wal.Log{c.log, c.log, openLog(t, dir, wal.Options{ReadOnly: true})} {
		others.Go(func() { c.read(ctx, log) })
		others.Go(func() { c.follow(ctx, log) })
	}
	others.Go(func() { c.truncate(ctx) })
	for kind := range 6 {
		writers.Go(func() { c.write(ctx, kind) })
	}
	writers.Wait()
	stop()
	others.Wait()
	require.NoError(t, c.log.Close())

	reopened := openLog(t, dir, opts)
	first, _ := reopened.Bounds()
	for record, err := range reopened.Records(first) {
		require.NoError(t, err)
		c.saw(record.Index, record.Data)
	}
	seen := 0
	for place := range c.seen.Range {
		_, ok := c.appended.Load(place)
		require.True(t, ok, "%+v was read and never appended", place)
		seen++
	}
	require.Positive(t, seen)
}
