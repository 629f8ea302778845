//go:build linux

package reading

import (
	"errors"
	"os"

	"github.com/hashicorp/raft"
	raftwal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"
	tidwall "github.com/tidwall/wal"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/wal"
)

// readingLibrary is how the reading suite drives one library.
type readingLibrary struct {
	build func(fixture.Log) error
	open  func(fixture.Log) (*recordReader, error)
}

// recordReader is an open log. The caller owns the bytes that read returns.
type recordReader struct {
	read  func(index uint64) ([]byte, error)
	close func() error
}

var readingLibraries = map[string]readingLibrary{
	"pmemkit":            {build: buildStoredLog, open: storedLogReader(0)},
	"pmemkit-same-cache": {build: buildStoredLog, open: storedLogReader(tidwall.DefaultOptions.SegmentCacheSize * tidwall.DefaultOptions.SegmentSize)},
	"pmemkit-uncached":   {build: buildStoredLog, open: storedLogReader(-1)},
	"tidwall":            {build: buildTidwallLog, open: tidwallReader(tidwall.DefaultOptions.SegmentCacheSize)},
	"tidwall-all-cached": {build: buildTidwallLog, open: tidwallReader(readingLargeLog/tidwall.DefaultOptions.SegmentSize + 2)},
	"raft-wal":           {build: buildRaftLog, open: readRaftLog},
}

// A replay opens the log and visits every record. Closing is not timed.
type replay func(s fixture.Log, cold bool) (closeLog func() error, err error)

// Of these, only Records gives the caller bytes that it may keep.
var replays = map[string]replay{
	"pmemkit-records": replayStoredLog((*wal.Log).Records),
	"pmemkit-scan":    replayStoredLog((*wal.Log).Scan),
	"tidwall":         replayTidwallLog,
}

func replayStoredLog(iterate fixture.Iteration) replay {
	return func(s fixture.Log, cold bool) (func() error, error) { return fixture.Replay(s, iterate, cold) }
}

func buildStoredLog(s fixture.Log) error {
	log, err := fixture.Open(s, wal.Options{})
	if err != nil {
		return err
	}
	return errors.Join(fixture.Append(log, s), log.Close())
}

func storedLogReader(cacheSize int) func(fixture.Log) (*recordReader, error) {
	return func(s fixture.Log) (*recordReader, error) {
		log, err := fixture.Open(s, wal.Options{KeepCache: true, CacheSize: int64(cacheSize)})
		if err != nil {
			return nil, err
		}
		return &recordReader{log.Read, log.Close}, nil
	}
}

func buildTidwallLog(s fixture.Log) error {
	log, err := tidwall.Open(s.Dir, nil)
	if err != nil {
		return err
	}
	var entries tidwall.Batch
	err = s.Fill(1, func(first uint64, batch [][]byte) error {
		for i, record := range batch {
			entries.Write(first+uint64(i), record)
		}
		return log.WriteBatch(&entries)
	})
	return errors.Join(err, log.Close())
}

func tidwallReader(cachedSegments int) func(fixture.Log) (*recordReader, error) {
	return func(s fixture.Log) (*recordReader, error) {
		log, err := tidwall.Open(s.Dir, &tidwall.Options{SegmentCacheSize: cachedSegments})
		if err != nil {
			return nil, err
		}
		return &recordReader{log.Read, log.Close}, nil
	}
}

func replayTidwallLog(s fixture.Log, _ bool) (func() error, error) {
	log, err := tidwall.Open(s.Dir, &tidwall.Options{NoCopy: true})
	if err != nil {
		return nil, err
	}
	for index := uint64(1); index <= s.Records; index++ {
		data, err := log.Read(index)
		if err == nil {
			err = s.Check(index, data)
		}
		if err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	return log.Close, nil
}

func buildRaftLog(s fixture.Log) error {
	if err := os.Mkdir(s.Dir, 0o700); err != nil {
		return err
	}
	// The log's Close leaves its meta store open and locked, and the next Open would wait forever.
	meta := new(metadb.BoltMetaDB)
	log, err := raftwal.Open(s.Dir, raftwal.WithMetaStore(meta))
	if err != nil {
		return errors.Join(err, meta.Close())
	}
	// A batch that fills a segment starts a rotation, which Close does not wait for but a store
	// does. So the last record goes alone.
	err = s.Fill(1, func(first uint64, batch [][]byte) error {
		entries := make([]*raft.Log, len(batch))
		for i, record := range batch {
			entries[i] = &raft.Log{Index: first + uint64(i), Data: record}
		}
		last := len(entries) - 1
		if entries[last].Index < s.Records {
			return log.StoreLogs(entries)
		}
		return errors.Join(log.StoreLogs(entries[:last]), log.StoreLog(entries[last]))
	})
	return errors.Join(err, log.Close(), meta.Close())
}

func readRaftLog(s fixture.Log) (*recordReader, error) {
	log, err := raftwal.Open(s.Dir)
	if err != nil {
		return nil, err
	}
	var entry raft.Log
	read := func(index uint64) ([]byte, error) {
		err := log.GetLog(index, &entry)
		return entry.Data, err
	}
	return &recordReader{read, log.Close}, nil
}
