package boltcheck_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/raftstore"
)

func TestThePagesSnippetsAreTheseExamples(t *testing.T) {
	enginetest.CheckSnippets(t, "../../docs/raft.md", "example_test.go", "../../etcdraft/example_test.go")
}

func runNode(dataDir string) error {
	config, fsm, snapshots := raft.DefaultConfig(), stateless{}, raft.NewInmemSnapshotStore()
	config.LocalID, config.LogOutput = "a", io.Discard
	_, transport := raft.NewInmemTransport("a")

	store, err := raftstore.Open(filepath.Join(dataDir, "wal"), nil) // was raftboltdb.NewBoltStore(path)
	if err != nil {
		return err
	}
	defer store.Close() // after the node's Shutdown

	node, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
	if err != nil {
		return err
	}
	fmt.Println("term", node.Stats()["term"])
	return node.Shutdown().Error()
}

func moveOver(ctx context.Context, dataDir string) error {
	old, err := raftboltdb.NewBoltStore(filepath.Join(dataDir, "raft.db"))
	if err != nil {
		return err
	}
	defer old.Close()
	err = raftstore.Migrate(ctx, filepath.Join(dataDir, "wal"), nil, raftstore.Source{Logs: old, Stable: old})
	return err
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	dataDir, err := os.MkdirTemp("", "raftstore")
	check(err)
	defer os.RemoveAll(dataDir)
	old, err := raftboltdb.NewBoltStore(filepath.Join(dataDir, "raft.db"))
	check(err)
	check(errors.Join(old.SetUint64([]byte("CurrentTerm"), 3), old.Close()))

	for range 2 {
		check(moveOver(context.Background(), dataDir))
		check(runNode(dataDir))
	}
	check(os.RemoveAll(filepath.Join(dataDir, "wal")))
	fmt.Println(errors.Is(moveOver(context.Background(), dataDir), raftstore.ErrStaleSource))
	// Output:
	// term 3
	// term 3
	// true
}
