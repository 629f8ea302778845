//go:build linux

package cache

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

// followedBatch is the records in each timed append: enough for a short round to reach the
// point where the writer drops pages, several times over.
const followedBatch = 16

// followLoad counts in records. A log has History when its followers start, Lag behind its end,
// and one writer then appends Live more.
type followLoad struct {
	Followers          int
	History, Lag, Live uint64
}

type followRound struct {
	followLoad
	log    *wal.Log
	stored fixture.Log
	start  time.Time
}

// follower is what one follower measured.
type follower struct {
	// caughtUp is when it had the whole history.
	caughtUp time.Duration
	// deliveries run from the call of Append to the arrival of its last record, so include the commit.
	deliveries []time.Duration
}

func (q cacheRequest) follow() (sample harness.Sample, err error) {
	r := followRound{followLoad: q.Follow, stored: q.written()}
	r.stored.Records = r.History
	if r.log, err = fixture.OpenFilled(r.stored, q.options()); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.log.Close()) }()
	if err := driver.Quiesce(driver.Setup{Dir: q.Scratch, Quick: q.Quick}); err != nil {
		return nil, err
	}
	readSince, err := meter.DeviceReads()
	if err != nil {
		return nil, err
	}
	if sample, err = r.run(); err != nil {
		return nil, err
	}
	read, readErr := readSince()
	cached, err := meter.CachedBytes(q.dirs()...)
	sample[meter.DeviceRead], sample[meter.CacheLeft] = meter.Mebibytes(read), meter.Mebibytes(cached)
	return sample, errors.Join(readErr, err)
}

func (r *followRound) run() (harness.Sample, error) {
	// A follower that missed the last record would wait for ever.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	followers, failures := make([]follower, r.Followers), make([]error, r.Followers)
	var following sync.WaitGroup
	r.start = time.Now()
	for i := range followers {
		following.Go(func() { followers[i], failures[i] = r.follow(ctx) })
	}
	err := r.write()
	written := time.Since(r.start)
	if err != nil {
		cancel()
	}
	following.Wait()
	if err := errors.Join(err, errors.Join(failures...)); err != nil {
		return nil, err
	}

	rate := func(records uint64, elapsed time.Duration) float64 {
		return fixture.Log{Size: r.stored.Size, Records: records}.Rate(elapsed)
	}
	sample := harness.Sample{"writer-MB/s": rate(r.Live, written)}
	var all follower
	for _, f := range followers {
		all = follower{max(all.caughtUp, f.caughtUp), slices.Concat(all.deliveries, f.deliveries)}
	}
	if r.Lag > 0 {
		sample["catch-up-MB/s"] = rate(r.Lag, all.caughtUp)
	} else if r.Followers > 0 {
		sample["delivery-p50-ns"], sample["delivery-p99-ns"] = quantile(all.deliveries, 0.5), quantile(all.deliveries, 0.99)
	}
	return sample, nil
}

// write appends records that hold their index. The last of each batch also holds the time of its Append.
func (r *followRound) write() error {
	live := r.stored
	live.Records += r.Live
	return live.Fill(r.History+1, func(_ uint64, records [][]byte) error {
		for batch := range slices.Chunk(records, followedBatch) {
			binary.LittleEndian.PutUint64(batch[len(batch)-1][8:], uint64(time.Since(r.start)))
			if _, err := r.log.Append(batch...); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *followRound) follow(ctx context.Context) (f follower, _ error) {
	index := r.History - r.Lag
	for record, err := range r.log.Follow(ctx, index+1) {
		if index++; err == nil {
			err = r.stored.Check(index, record.Data)
		}
		switch {
		case err != nil:
			return f, fmt.Errorf("following record %d: %w", index, err)
		case index == r.History:
			f.caughtUp = time.Since(r.start)
		case index > r.History && (index-r.History)%followedBatch == 0:
			f.deliveries = append(f.deliveries, time.Since(r.start)-time.Duration(binary.LittleEndian.Uint64(record.Data[8:])))
		}
		if index == r.History+r.Live {
			return f, nil
		}
	}
	return f, fmt.Errorf("the follower ended after record %d", index)
}

// quantile sorts latencies, and returns in nanoseconds the one that a share q of them lie below.
func quantile(latencies []time.Duration, q float64) float64 {
	slices.Sort(latencies)
	return float64(latencies[int(q*float64(len(latencies)))])
}
