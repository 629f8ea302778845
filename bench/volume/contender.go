//go:build linux

package volume

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/cloud"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

const (
	writtenPerByte    = "written-B/B"
	requestsPerCommit = "requests/commit"
)

// side describes a contender. Unless it is trimmed or has a backlog, each round has a new log.
type side struct {
	name string
	// peer opens another library. Without it the side is our log, with options.
	peer    func(driver.Setup) (driver.Store, error)
	options wal.Options
	trimmed bool
	// backlog is the bytes appended before the first round.
	backlog int
	// reader runs during each round, from a cold page cache, until its context ends.
	reader func(context.Context, *contender) error
}

type contender struct {
	side
	run     *harness.Run
	volume  *cloud.Volume
	setup   driver.Setup
	records [][]byte

	log   *wal.Log // nil for a peer
	feed  *fixture.Feed
	meter *driver.Meter
}

func (c *contender) open() (err error) {
	var store driver.Store
	if c.peer != nil {
		store, err = c.peer(c.setup)
	} else {
		c.log, err = fixture.Open(fixture.Log{Dir: c.setup.Dir}, c.options)
		store = driver.Pmemkit{Log: c.log}
	}
	if err != nil {
		return err
	}
	c.feed = &fixture.Feed{Store: store, Records: c.records}
	c.meter = &driver.Meter{Store: c.feed, Setup: c.setup}
	return errors.Join(c.age(), driver.Quiesce(c.setup))
}

func (c *contender) age() error {
	if c.trimmed && c.peer == nil {
		return driver.Pmemkit{Log: c.log}.Warm(c.setup)
	}
	for left := c.backlog; left > 0; {
		for batch := range slices.Chunk(c.records, 64) {
			if _, err := c.log.Append(batch...); err != nil {
				return err
			}
			left -= len(batch) * len(batch[0])
			if left <= 0 {
				break
			}
		}
	}
	return nil
}

func (c *contender) discard() error {
	if c.feed == nil {
		return nil
	}
	store := c.feed
	c.feed = nil
	return errors.Join(store.Close(), fixture.Discard(c.setup.Dir, c.setup.Quick))
}

func (c *contender) round(load driver.Load) (harness.Sample, error) {
	if c.feed == nil {
		if err := c.volume.Unlimited(c.open); err != nil {
			return nil, err
		}
	}
	if c.reader != nil {
		if err := fixture.Evict(c.setup.Dir); err != nil {
			return nil, err
		}
	}
	sample, err := c.measure(load)
	if !c.trimmed && c.backlog == 0 {
		err = errors.Join(err, c.volume.Unlimited(c.discard))
	}
	return sample, err
}

func (c *contender) measure(load driver.Load) (harness.Sample, error) {
	if _, err := c.volume.Counts(); err != nil {
		return nil, err
	}
	appendsBefore, bytesBefore, commitsBefore := c.feed.Appends.Load(), c.feed.Bytes.Load(), c.commits()
	start := time.Now()
	stop := c.startReader()
	sample, err := c.meter.Round(load)
	if err := errors.Join(err, stop()); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	harness.Settle() // What the round left to do in the background counts as its I/O.
	counts, err := c.volume.Counts()
	if err != nil {
		return nil, err
	}
	sample[writtenPerByte] = counts[cloud.Written] / float64(c.feed.Bytes.Load()-bytesBefore)
	sample["requests/append"] = counts[cloud.Requests] / float64(c.feed.Appends.Load()-appendsBefore)
	if c.peer == nil {
		sample[requestsPerCommit] = counts[cloud.Requests] / float64(c.commits()-commitsBefore)
	}
	if c.reader != nil {
		sample["read-MiB/s"] = counts[cloud.Read] / (1 << 20) / elapsed.Seconds()
	}
	return sample, nil
}

func (c *contender) commits() (total uint64) {
	if c.peer != nil {
		return 0
	}
	for _, bucket := range c.log.Stats().GroupSizes {
		total += bucket.Count
	}
	return total
}
