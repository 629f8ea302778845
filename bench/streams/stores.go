//go:build linux

package streams

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// store holds numbered streams. Each has one writer, and every change is durable on return.
type store interface {
	append(stream int, index uint64, records [][]byte) error
	// truncate moves a stream's first index.
	truncate(stream int, from, to uint64) error
	Close() error
}

func streamName(stream int) string { return fmt.Sprintf("group-%d", stream) }

type setStore struct {
	*streams.Set
	streams []*streams.Stream
}

func openSet(dir string, count int, segmentSize int64) (*setStore, error) {
	set, err := streams.Open(dir, logOptions(segmentSize))
	if err != nil {
		return nil, err
	}
	s := &setStore{Set: set}
	for stream := range count {
		s.streams = append(s.streams, set.Stream(streamName(stream)))
	}
	return s, nil
}

func (s *setStore) append(stream int, _ uint64, records [][]byte) error {
	_, err := s.streams[stream].Append(records...)
	return err
}

func (s *setStore) truncate(stream int, _, to uint64) error {
	return s.streams[stream].TruncateFront(to)
}

// oneLog is the limit for a set: it takes the same appends, but does not know whose they are.
type oneLog struct {
	*wal.Log
	keep uint64
}

func openOneLog(dir string, s shape) (store, error) {
	log, err := wal.Open(dir, logOptions(0))
	return oneLog{log, s.Keep * uint64(s.Streams)}, err
}

func (l oneLog) append(_ int, _ uint64, records [][]byte) error {
	_, err := l.Append(records...)
	return err
}

// truncate is done by one writer for all.
func (l oneLog) truncate(stream int, _, _ uint64) error {
	if stream != 0 {
		return nil
	}
	_, next := l.Bounds()
	return l.TruncateFront(max(next, l.keep) - l.keep)
}

type manyLogs []*wal.Log

// smallSegment suits what a stream holds, so that each log is reusing its files by the time it is measured.
const smallSegment = 256 << 10

func openManyLogs(dir string, s shape) (store, error) {
	var logs manyLogs
	for stream := range s.Streams {
		log, err := wal.Open(filepath.Join(dir, streamName(stream)), logOptions(smallSegment))
		if err != nil {
			return nil, errors.Join(err, logs.Close())
		}
		logs = append(logs, log)
	}
	return logs, nil
}

func (m manyLogs) append(stream int, _ uint64, records [][]byte) error {
	_, err := m[stream].Append(records...)
	return err
}

func (m manyLogs) truncate(stream int, _, to uint64) error { return m[stream].TruncateFront(to) }

func (m manyLogs) Close() (err error) {
	for _, log := range m {
		err = errors.Join(err, log.Close())
	}
	return err
}

type pebbleStore struct {
	*pebble.DB
	// warm says that it has reused a WAL file.
	warm atomic.Bool
}

// errorsOnlyLogger is Pebble's logger without its chatter.
type errorsOnlyLogger struct{ pebble.Logger }

func (errorsOnlyLogger) Infof(string, ...any) {}

// openPebble gives it room for bursts, and lets it compact on every core, as those who keep raft logs in it do.
func openPebble(dir string, _ shape) (_ store, err error) {
	p := new(pebbleStore)
	p.DB, err = pebble.Open(dir, &pebble.Options{
		MemTableSize: 64 << 20, MemTableStopWritesThreshold: 4, L0StopWritesThreshold: 1000,
		CompactionConcurrencyRange: func() (int, int) { return 1, runtime.GOMAXPROCS(0) },
		Logger:                     errorsOnlyLogger{pebble.DefaultLogger},
		EventListener: &pebble.EventListener{WALCreated: func(info pebble.WALCreateInfo) {
			p.warm.CompareAndSwap(false, info.RecycledFileNum != 0)
		}},
	})
	return p, err
}

func pebbleKey(stream int, index uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(make([]byte, 0, 12), uint32(stream)), index)
}

func (p *pebbleStore) append(stream int, index uint64, records [][]byte) error {
	batch := p.NewBatch()
	defer batch.Close() //nolint:errcheck // it only frees the batch
	for i, record := range records {
		if err := batch.Set(pebbleKey(stream, index+uint64(i)), record, nil); err != nil {
			return err
		}
	}
	return batch.Commit(pebble.Sync)
}

func (p *pebbleStore) truncate(stream int, from, to uint64) error {
	return p.DeleteRange(pebbleKey(stream, from), pebbleKey(stream, to), pebble.Sync)
}
