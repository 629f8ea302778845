// Compat checks every record of a log that it wrote earlier, and adds more.
// ci/compat builds it twice, so it may use only the released API.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"reflect"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/wal"
)

var (
	have     = flag.Uint64("have", 0, "how many records have been appended so far")
	add      = flag.Uint64("add", 0, "how many to append, in tens")
	kill     = flag.Bool("kill", false, "writers end by SIGKILL instead of Close")
	buffered = flag.Bool("buffer", false, "use a buffer beside the log's directory")
	useRaft  = flag.Bool("raft", false, "go through raftstore")
	newer    = flag.Bool("newer", false, "only check that the log is ErrVersion")
)

const (
	batchSize = 10
	countKey  = "count"
)

// record starts with its index in angle brackets, which ci/compat looks for in the files.
func record(index uint64) []byte {
	if index%100 == 1 {
		return nil
	}
	return append(fmt.Appendf(nil, "<%d>", index), bytes.Repeat([]byte{byte(index)}, int(index*37%700))...)
}

// firstKept is where a log of count records has been truncated.
func firstKept(count uint64) uint64 { return count/4 + 1 }

// A store is a log, used directly or through raftstore.
type store interface {
	appendBatch(first uint64) error
	checkRecord(index uint64) error
	// checkpoint truncates the front and stores the count.
	checkpoint(count uint64) error
	checkCount(count uint64) error
	Log() *wal.Log
	Close() error
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(flag.Arg(0)); err != nil {
		log.Fatalf("%s: %v", flag.Arg(0), err)
	}
}

func checkRefused(dir string) error {
	_, writeErr := wal.Open(dir, nil)
	_, readErr := wal.Open(dir, &wal.Options{ReadOnly: true})
	_, verifyErr := wal.Verify(context.Background(), dir, nil)
	_, repairErr := wal.Repair(context.Background(), dir, nil)
	for call, err := range map[string]error{"Open": writeErr, "read-only Open": readErr, "Verify": verifyErr, "Repair": repairErr} {
		if !errors.Is(err, wal.ErrVersion) {
			return fmt.Errorf("%s: got %v, want ErrVersion", call, err)
		}
	}
	return nil
}

func run(dir string) error {
	if *newer {
		return checkRefused(dir)
	}
	s, err := open(dir)
	if err != nil {
		return err
	}
	if *have > 0 {
		if err := check(s); err != nil {
			return err
		}
	}
	if *add > 0 {
		if err := extend(s); err != nil {
			return err
		}
		if *kill {
			return syscall.Kill(syscall.Getpid(), syscall.SIGKILL)
		}
	}
	return s.Close()
}

func open(dir string) (store, error) {
	opts := &wal.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
	if *buffered {
		opts.BufferPath, opts.BufferSize = dir+".buffer", 64<<10
	}
	if *useRaft {
		s, err := raftstore.Open(dir, opts)
		return raftStore{s}, err
	}
	l, err := wal.Open(dir, opts)
	return plainStore{l}, err
}

func check(s store) error {
	first, next := s.Log().Bounds()
	err := errors.Join(
		equal("first index", first, firstKept(*have)),
		equal("next index", next, *have+1),
		equal("closed cleanly", s.Log().Recovery().Clean, !*kill),
		s.checkCount(*have),
	)
	for index := first; index < next && err == nil; index++ {
		err = s.checkRecord(index)
	}
	return err
}

func extend(s store) error {
	count := *have + *add
	for first := *have + 1; first <= count; first += batchSize {
		// The last batch follows the checkpoint, so that only recovery can find it.
		if first+batchSize > count {
			if err := s.checkpoint(count); err != nil {
				return err
			}
		}
		if err := s.appendBatch(first); err != nil {
			return err
		}
	}
	return nil
}

func equal[T any](what string, got, want T) error {
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("%s: got %#v, want %#v", what, got, want)
	}
	return nil
}

type plainStore struct{ log *wal.Log }

func (s plainStore) Log() *wal.Log { return s.log }
func (s plainStore) Close() error  { return s.log.Close() }

func (s plainStore) appendBatch(first uint64) error {
	var batch [][]byte
	for index := first; index < first+batchSize; index++ {
		batch = append(batch, record(index))
	}
	_, err := s.log.Append(batch...)
	return err
}

func (s plainStore) checkRecord(index uint64) error {
	data, err := s.log.Read(index)
	if err != nil {
		return err
	}
	return equal(fmt.Sprint("record ", index), string(data), string(record(index)))
}

func (s plainStore) checkpoint(count uint64) error {
	return errors.Join(s.log.TruncateFront(firstKept(count)), s.log.SetMeta(countKey, fmt.Append(nil, count)))
}

func (s plainStore) checkCount(count uint64) error {
	value, _ := s.log.Meta(countKey)
	return equal("meta", string(value), fmt.Sprint(count))
}

type raftStore struct{ *raftstore.Store }

func entry(index uint64) *raft.Log {
	return &raft.Log{
		Index:      index,
		Term:       index/7 + 1,
		Type:       raft.LogType(index % 6),
		Data:       record(index),
		Extensions: record(index / 3),
		AppendedAt: time.Unix(1e9+int64(index), int64(index)).UTC(),
	}
}

func (s raftStore) appendBatch(first uint64) error {
	// The released build has no such method, and must read the entries all the same.
	if tracker, ok := raft.LogStore(s.Store).(interface{ StageCommitIndex(uint64) error }); ok {
		if err := tracker.StageCommitIndex(first); err != nil {
			return err
		}
	}
	var batch []*raft.Log
	for index := first; index < first+batchSize; index++ {
		batch = append(batch, entry(index))
	}
	return s.StoreLogs(batch)
}

func (s raftStore) checkRecord(index uint64) error {
	var got raft.Log
	if err := s.GetLog(index, &got); err != nil {
		return err
	}
	got.AppendedAt = got.AppendedAt.UTC()
	return equal(fmt.Sprint("entry ", index), got, *entry(index))
}

func (s raftStore) checkpoint(count uint64) error {
	return errors.Join(
		s.DeleteRange(1, firstKept(count)-1),
		s.SetUint64([]byte(countKey), count),
		s.Set([]byte("vote"), record(count)),
	)
}

func (s raftStore) checkCount(count uint64) error {
	number, numberErr := s.GetUint64([]byte(countKey))
	vote, voteErr := s.Get([]byte("vote"))
	return errors.Join(numberErr, voteErr, equal("stable number", number, count), equal("stable value", vote, record(count)))
}
