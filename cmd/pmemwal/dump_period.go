package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// timedVersion is the first format whose records have times.
const timedVersion = 3

// A period is dump's --since and --until.
type period struct{ since, until timeFlag }

func (p *period) isGiven() bool { return p.since.given || p.until.given }

func (p *period) check(follows, ofStream bool) error {
	switch {
	case ofStream && p.isGiven():
		return errors.New("--since and --until cannot go with --stream: a stream's records have no times")
	case follows && p.until.given:
		return errors.New("--until and --follow exclude each other; --to ends a --follow")
	case follows && p.since.at.After(time.Now()):
		return fmt.Errorf("--since %v is in the future, and --follow cannot start there", &p.since)
	case p.since.given && p.until.given && !p.since.at.Before(p.until.at):
		return fmt.Errorf("--since %v is not before --until %v", &p.since, &p.until)
	}
	return nil
}

// indexesIn misses no record of the period. An end that is open is 0 or the largest index.
func (p *period) indexesIn(log *wal.Log) (within span, err error) {
	within.Next = math.MaxUint64
	if p.isGiven() && log.Stats().Version < timedVersion {
		return within, errors.New("--since and --until need times, which this log's older format lacks")
	}
	if p.since.given {
		within.First, err = log.IndexAt(p.since.at)
	}
	if err != nil || !p.until.given {
		return within, err
	}
	// IndexAt errs early by up to a second, which at this end would lose records.
	within.Next, err = log.IndexAt(p.until.at.Add(time.Second))
	if err != nil {
		return within, err
	}
	within.Next = pastDamage(log, within.Next)
	return within, nil
}

// pastDamage moves the end of a period over any damage there. That may hide more of it, so the dump must meet it.
func pastDamage(log *wal.Log, end uint64) uint64 {
	_, next := log.Bounds()
	if end == next && log.Recovery().Damaged {
		return math.MaxUint64
	}
	var damage *wal.CorruptionError
	if _, err := log.Read(end); errors.As(err, &damage) {
		return max(end+1, damage.Next)
	}
	return end
}
