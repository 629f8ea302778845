//go:build linux

package cloud

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

const (
	capacity          = 4 << 30
	roundTrip         = 600 * time.Microsecond
	requestsPerSecond = 3000
	bytesPerSecond    = 125 << 20
	largestRequest    = 256 << 10
	// savedTime is how much idleness a limit makes up for afterwards.
	savedTime = 10 * time.Millisecond
)

// limit is a token bucket, kept as the time until which its tokens are spent.
type limit struct{ spentUntil time.Time }

// spend returns how long a request that arrives now must queue.
func (l *limit) spend(now time.Time, cost time.Duration) time.Duration {
	debt := max(l.spentUntil.Sub(now), -savedTime) + cost
	l.spentUntil = now.Add(debt)
	return max(debt, 0)
}

// device is the FUSE file behind the loop device.
type device struct {
	fs.Inode
	data []byte

	mu                      sync.Mutex
	unlimited               bool
	requestLimit, byteLimit limit
	requests, read, written int
}

// charge counts a request, and returns when its answer is due.
func (d *device) charge(now time.Time, read, written int) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests++
	d.read += read
	d.written += written
	if d.unlimited {
		return now
	}
	forRequests := d.requestLimit.spend(now, time.Second/requestsPerSecond)
	forBytes := d.byteLimit.spend(now, time.Duration(read+written)*time.Second/bytesPerSecond)
	return now.Add(max(forRequests, forBytes) + roundTrip)
}

// restart returns the counts, and begins them again.
func (d *device) restart(unlimited bool) harness.Sample {
	d.mu.Lock()
	defer d.mu.Unlock()
	counts := harness.Sample{Requests: float64(d.requests), Read: float64(d.read), Written: float64(d.written)}
	d.requests, d.read, d.written = 0, 0, 0
	d.unlimited = unlimited
	return counts
}

func (d *device) Getattr(_ context.Context, _ fs.FileHandle, attributes *fuse.AttrOut) syscall.Errno {
	attributes.Size = uint64(len(d.data))
	return fs.OK
}

func (*device) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES, fs.OK
}

func (d *device) Read(_ context.Context, _ fs.FileHandle, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	due := d.charge(time.Now(), len(into), 0)
	n := copy(into, d.data[offset:])
	harness.BlockUntil(due)
	return fuse.ReadResultData(into[:n]), fs.OK
}

func (d *device) Write(_ context.Context, _ fs.FileHandle, from []byte, offset int64) (uint32, syscall.Errno) {
	due := d.charge(time.Now(), 0, len(from))
	n := copy(d.data[offset:], from)
	harness.BlockUntil(due)
	return uint32(n), fs.OK
}

func (*device) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return fs.OK }
