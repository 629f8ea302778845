//go:build linux

package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

const alternating = 100

var (
	plainLog    = source{"log", buildLog}
	oneStream   = source{"stream", buildStreams(1)}
	manyStreams = source{"streams", buildStreams(alternating)}
)

func quiet(options wal.Options) *wal.Options {
	options.Logger = slog.New(slog.DiscardHandler)
	return &options
}

func buildLog(s fixture.Log) error {
	log, err := fixture.OpenFilled(s, wal.Options{})
	if err != nil {
		return err
	}
	return log.Close()
}

func logRecords(s fixture.Log, options wal.Options) (pass, io.Closer, error) {
	log, err := fixture.Open(s, options)
	return func(yield func(error) bool) {
		for record, err := range log.Records(1) {
			if !yield(cmp.Or(err, s.Check(record.Index, record.Data))) {
				return
			}
		}
	}, log, err
}

func logReads(s fixture.Log, options wal.Options) (pass, io.Closer, error) {
	log, err := fixture.Open(s, options)
	return eachIndex(s, func(index uint64) ([]byte, error) { return log.Read(index) }), log, err
}

func eachIndex(s fixture.Log, read func(uint64) ([]byte, error)) pass {
	return func(yield func(error) bool) {
		for i := range s.Records {
			if !yield(s.ReadAndCheck(read, i+1)) {
				return
			}
		}
	}
}

func streamName(i uint64) string { return fmt.Sprint("stream-", i) }

// buildStreams deals the records out to the streams in turn. A lone stream gets them in runs.
func buildStreams(count uint64) func(fixture.Log) error {
	return func(s fixture.Log) error {
		set, err := streams.Open(s.Dir, quiet(wal.Options{}))
		if err != nil {
			return err
		}
		err = fill(s, func(first uint64, records [][]byte) error {
			var batch streams.Batch
			if count == 1 {
				batch.Append(streamName(0), records...)
				return set.Commit(&batch)
			}
			for i, record := range records {
				batch.Append(streamName((first-1+uint64(i))%count), record)
			}
			return set.Commit(&batch)
		})
		return errors.Join(err, set.Close())
	}
}

// fill passes the records to write in batches of a size that a program might use.
func fill(s fixture.Log, write func(first uint64, records [][]byte) error) error {
	const batch = 1000
	return s.Fill(1, func(first uint64, records [][]byte) error {
		for i := 0; i < len(records); i += batch {
			if err := write(first+uint64(i), records[i:min(i+batch, len(records))]); err != nil {
				return err
			}
		}
		return nil
	})
}

// streamRecords replays one stream after another.
func streamRecords(count uint64) opener {
	return func(s fixture.Log, options wal.Options) (pass, io.Closer, error) {
		set, err := streams.Open(s.Dir, quiet(options))
		return func(yield func(error) bool) {
			for i := range count {
				for record, err := range set.Stream(streamName(i)).Records(1) {
					if !yield(cmp.Or(err, s.Check((record.Index-1)*count+i+1, record.Data))) {
						return
					}
				}
			}
		}, set, err
	}
}
