//go:build linux

package appends

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
	raftwal "github.com/hashicorp/raft-wal"
	tidwall "github.com/tidwall/wal"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/pmemkit/pmem/bench/internal/driver"
)

func openTidwallStore(s driver.Setup) (driver.Store, error) {
	log, err := tidwall.Open(s.Dir, nil)
	if err != nil {
		return nil, err
	}
	var batch tidwall.Batch
	return newGroupedStore(log, func(first uint64, records [][]byte) error {
		for i, record := range records {
			batch.Write(first+uint64(i), record)
		}
		return log.WriteBatch(&batch) // This clears the batch.
	}, log.TruncateFront), nil
}

func openRaftWALStore(s driver.Setup) (driver.Store, error) {
	log, err := raftwal.Open(s.Dir)
	if err != nil {
		return nil, err
	}
	var entries []*raft.Log
	return newGroupedStore(log, func(first uint64, records [][]byte) error {
		for i, record := range records {
			if i == len(entries) {
				entries = append(entries, new(raft.Log))
			}
			*entries[i] = raft.Log{Index: first + uint64(i), Term: 1, Data: record}
		}
		return log.StoreLogs(entries[:len(records)])
	}, func(last uint64) error { return log.DeleteRange(0, last-1) }), nil
}

func openEtcdStore(s driver.Setup) (driver.Store, error) {
	dir := filepath.Join(s.Dir, "wal")
	log, err := etcdwal.Create(zap.NewNop(), dir, nil)
	if err != nil {
		return nil, err
	}
	var entries []*raftpb.Entry
	return newGroupedStore(log, func(first uint64, records [][]byte) error {
		for i, record := range records {
			if i == len(entries) {
				entries = append(entries, &raftpb.Entry{Index: new(uint64), Term: new(uint64(1))})
			}
			*entries[i].Index, entries[i].Data = first+uint64(i), record
		}
		return log.Save(nil, entries[:len(records)])
	}, func(last uint64) error {
		if err := log.ReleaseLockTo(last + 2); err != nil {
			return err
		}
		return purgeEtcd(dir)
	}), nil
}

// purgeEtcd removes all segments but the newest, which etcd leaves to its server.
func purgeEtcd(dir string) error {
	files, err := os.ReadDir(dir)
	files = slices.DeleteFunc(files, func(f os.DirEntry) bool { return !strings.HasSuffix(f.Name(), ".wal") })
	for _, file := range files[:max(len(files)-1, 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
	}
	return err
}
