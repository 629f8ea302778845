//go:build linux

package streams

import (
	"errors"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/streams"
)

// raftStorage is one member's durable state.
type raftStorage interface {
	raft.Storage
	Save(raft.Ready) error
	CreateSnapshot(index uint64, conf *raftpb.ConfState, data []byte) (*raftpb.Snapshot, error)
	Compact(index uint64) error
	Close() error
}

type etcdraftStorage struct {
	*etcdraft.Storage
	set *streams.Set
}

func openEtcdraft(dir string) (raftStorage, error) {
	set, err := streams.Open(dir, logOptions(0))
	if err != nil {
		return nil, err
	}
	storage, err := etcdraft.New(set, streamName(0))
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return etcdraftStorage{storage, set}, nil
}

func (s etcdraftStorage) Close() error { return s.set.Close() }

// etcdStorage is a MemoryStorage and a WAL, as in etcd's server, but without its files of snapshots.
type etcdStorage struct {
	*raft.MemoryStorage
	log *etcdwal.WAL
}

func openEtcd(dir string) (raftStorage, error) {
	log, err := etcdwal.Create(zap.NewNop(), filepath.Join(dir, "wal"), nil)
	return etcdStorage{raft.NewMemoryStorage(), log}, err
}

func (s etcdStorage) Save(rd raft.Ready) error {
	return errors.Join(s.log.Save(rd.HardState, rd.Entries), s.Append(rd.Entries))
}

func (s etcdStorage) CreateSnapshot(index uint64, conf *raftpb.ConfState, data []byte) (*raftpb.Snapshot, error) {
	snapshot, err := s.MemoryStorage.CreateSnapshot(index, conf, data)
	if err != nil {
		return nil, err
	}
	return snapshot, s.log.SaveSnapshot(&walpb.Snapshot{Index: &index, Term: snapshot.Metadata.Term, ConfState: conf})
}

func (s etcdStorage) Close() error { return s.log.Close() }

// etcdBarriers is etcd's own count, for all the WALs of this process. It leaves out the syncs of directories.
func etcdBarriers([]*member) (uint64, error) {
	families, err := prometheus.DefaultGatherer.Gather()
	for _, family := range families {
		if family.GetName() == "etcd_disk_wal_fsync_duration_seconds" {
			return family.GetMetric()[0].GetHistogram().GetSampleCount(), err
		}
	}
	return 0, errors.Join(errors.New("etcd's WAL has no count of its syncs"), err)
}

func etcdraftBarriers(members []*member) (total uint64, _ error) {
	for _, m := range members {
		total += m.storage.(etcdraftStorage).set.Stats().Log.Syncs
	}
	return total, nil
}
