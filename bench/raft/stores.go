//go:build linux

package raft

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	raftwal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/raftstore"
)

type raftStore interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// raftStoreKind opens a store with its default settings, which are durable.
type raftStoreKind struct {
	name      string
	open      func(dir string) (raftStore, error)
	segmented bool
}

var raftStoreKinds = []raftStoreKind{
	{"raftstore", func(dir string) (raftStore, error) { return raftstore.Open(dir, nil) }, true},
	{"raft-boltdb", func(dir string) (raftStore, error) { return raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db")) }, false},
	{"raft-wal", openClosingRaftWAL, true},
}

func raftStoreKindNamed(name string) raftStoreKind {
	return raftStoreKinds[slices.IndexFunc(raftStoreKinds, func(k raftStoreKind) bool { return k.name == name })]
}

// closingRaftWAL also closes the meta store, which raft-wal leaves open and locked.
type closingRaftWAL struct {
	*raftwal.WAL
	meta *metadb.BoltMetaDB
}

func openClosingRaftWAL(dir string) (raftStore, error) {
	meta := new(metadb.BoltMetaDB)
	log, err := raftwal.Open(dir, raftwal.WithMetaStore(meta))
	if err != nil {
		return nil, errors.Join(err, meta.Close())
	}
	return closingRaftWAL{log, meta}, nil
}

func (w closingRaftWAL) Close() error { return errors.Join(w.WAL.Close(), w.meta.Close()) }

// openAged returns an empty store that, if it has segments, has been through several: small
// entries would take too long to get there. Bolt is spared, since it would gain only free
// pages, whose list it writes in every commit.
func (k raftStoreKind) openAged(s driver.Setup) (raftStore, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	store, err := k.open(s.Dir)
	if err != nil {
		return nil, err
	}
	if k.segmented {
		if err := ageRaftStore(store, s); err != nil {
			return nil, errors.Join(err, store.Close())
		}
	}
	return store, nil
}

// ageRaftStore writes as much as driver.Pmemkit.warm does.
func ageRaftStore(store raftStore, s driver.Setup) error {
	data := make([]byte, 1<<20)
	var last uint64
	for range 6 {
		first := last + 1
		for range s.TrimBytes() / len(data) {
			last++
			if err := store.StoreLog(&raft.Log{Index: last, Term: 1, Data: data}); err != nil {
				return err
			}
		}
		if err := store.DeleteRange(first, last); err != nil {
			return err
		}
	}
	return nil
}
