package etcdraft_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"testing"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/wal"
)

func TestThePagesSnippetsAreTheseExamples(t *testing.T) {
	enginetest.CheckSnippets(t, "../docs/raft.md", "example_test.go", "../raftstore/boltcheck/example_test.go")
}

// counter is a state machine that counts its entries.
type counter struct {
	count   int
	applied uint64
}

func (c *counter) encode() []byte { return fmt.Append(nil, c.count) }

func (c *counter) restore(snapshot *raftpb.Snapshot) (err error) {
	c.applied = snapshot.GetMetadata().GetIndex()
	c.count, err = strconv.Atoi(cmp.Or(string(snapshot.GetData()), "0"))
	return err
}

func apply(storage *etcdraft.Storage, node *raft.RawNode, state *counter, entries []*raftpb.Entry) error {
	for _, entry := range entries {
		state.applied = entry.GetIndex()
		if entry.GetType() == raftpb.EntryConfChange {
			if err := changeMembers(storage, node, state, entry); err != nil {
				return err
			}
		} else if len(entry.GetData()) > 0 {
			state.count++
		}
	}
	return nil
}

func changeMembers(storage *etcdraft.Storage, node *raft.RawNode, state *counter, entry *raftpb.Entry) error {
	change := new(raftpb.ConfChange)
	if err := proto.Unmarshal(entry.GetData(), change); err != nil {
		return err
	}
	members := node.ApplyConfChange(change)
	_, err := storage.CreateSnapshot(entry.GetIndex(), members, state.encode())
	if errors.Is(err, raft.ErrSnapOutOfDate) { // the append thread has stored a later one
		return nil
	}
	return err
}

func newConfig() *raft.Config {
	return &raft.Config{
		ID: 1, ElectionTick: 10, HeartbeatTick: 1, MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 16,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	}
}

func withGroup(dir string, run func(*etcdraft.Storage) error) error {
	set, err := etcdraft.OpenSet(dir, nil) // a *streams.Set
	if err != nil {
		return err
	}
	defer set.Close()
	storage, err := etcdraft.New(set, "group-1")
	if err != nil {
		return err
	}
	return run(storage)
}

func bootstrap(storage *etcdraft.Storage, voters []uint64) error {
	if last, _ := storage.LastIndex(); last > 0 {
		return nil
	}
	return storage.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{
		Index: new(uint64(1)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: voters},
	}})
}

func start(storage *etcdraft.Storage, config *raft.Config, state *counter) (*raft.RawNode, error) {
	snapshot, err := storage.Snapshot()
	if err != nil {
		return nil, err
	}
	if state.applied < snapshot.GetMetadata().GetIndex() {
		if err := state.restore(snapshot); err != nil {
			return nil, err
		}
	}
	if err := storage.Configure(config, state.applied); err != nil {
		return nil, err
	}
	return raft.NewRawNode(config)
}

// handleReadys is for a group of one, which has nothing to send.
func handleReadys(storage *etcdraft.Storage, node *raft.RawNode, state *counter) error {
	return serve(storage, node, state, func([]*raftpb.Message) {})
}

func serve(storage *etcdraft.Storage, node *raft.RawNode, state *counter, send func([]*raftpb.Message)) error {
	for node.HasReady() {
		rd := node.Ready()
		if err := storage.Save(rd); err != nil { // snapshot, entries and hard state: all or none
			return err
		}
		send(rd.Messages)
		if !raft.IsEmptySnap(rd.Snapshot) {
			if err := state.restore(rd.Snapshot); err != nil {
				return err
			}
		}
		if err := apply(storage, node, state, rd.CommittedEntries); err != nil {
			return err
		}
		node.Advance(rd)
	}
	return nil
}

const kept = 5

func takeSnapshot(storage *etcdraft.Storage, state *counter) error {
	if _, err := storage.CreateSnapshot(state.applied, nil, state.encode()); err != nil {
		return err
	}
	// A follower that is only a little behind then needs no snapshot.
	err := storage.Compact(state.applied - min(kept, state.applied))
	if errors.Is(err, raft.ErrCompacted) {
		return nil
	}
	return err
}

func appendThread(storage *etcdraft.Storage, toAppend <-chan *raftpb.Message, deliver func([]*raftpb.Message)) error {
	for m := range toAppend {
		if err := storage.SaveMessage(m); err != nil {
			return err
		}
		deliver(m.GetResponses())
	}
	return nil
}

// handleMessages is handleReadys under AsyncStorageWrites. It runs the two threads in turn.
func handleMessages(storage *etcdraft.Storage, node *raft.RawNode, state *counter) (err error) {
	deliver := func(responses []*raftpb.Message) {
		for _, response := range responses {
			err = errors.Join(err, node.Step(response))
		}
	}
	for err == nil && node.HasReady() {
		messages := node.Ready().Messages
		toAppend := make(chan *raftpb.Message, len(messages))
		for _, m := range messages {
			switch m.GetTo() {
			case raft.LocalAppendThread:
				toAppend <- m
			case raft.LocalApplyThread:
				err = errors.Join(err, apply(storage, node, state, m.GetEntries()))
				deliver(m.GetResponses())
			}
		}
		close(toAppend)
		if err := appendThread(storage, toAppend, deliver); err != nil {
			return err
		}
	}
	return err
}

// countTwenty is one run of a program, which takes a snapshot on the way.
func countTwenty(storage *etcdraft.Storage, async bool) error {
	config, state, handle := newConfig(), new(counter), handleReadys
	if async {
		config.AsyncStorageWrites, handle = true, handleMessages
	}
	if err := bootstrap(storage, []uint64{1}); err != nil {
		return err
	}
	node, err := start(storage, config, state)
	if err != nil {
		return err
	}
	err = errors.Join(node.Campaign(), handle(storage, node, state))
	for i := 0; i < 20 && err == nil; i++ {
		err = errors.Join(node.Propose([]byte("+1")), handle(storage, node, state))
		if i == 15 {
			err = errors.Join(err, takeSnapshot(storage, state))
		}
	}
	fmt.Println(state.count)
	return err
}

func tempDir() (dir string, remove func()) {
	dir, err := os.MkdirTemp("", "etcdraft")
	check(err)
	return dir, func() { check(os.RemoveAll(dir)) }
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	dir, remove := tempDir()
	defer remove()
	for range 3 {
		check(withGroup(dir, func(storage *etcdraft.Storage) error { return countTwenty(storage, false) }))
	}
	// Output:
	// 20
	// 40
	// 60
}

func ExampleStorage_SaveMessage() {
	dir, remove := tempDir()
	defer remove()
	for range 2 {
		check(withGroup(dir, func(storage *etcdraft.Storage) error { return countTwenty(storage, true) }))
	}
	// Output:
	// 20
	// 40
}

// A cluster's only node starts from a backup.
func ExampleOpenSet() {
	dir, remove := tempDir()
	defer remove()
	set, err := etcdraft.OpenSet(dir+"/live", nil)
	check(err)
	check(errors.Join(set.Backup(context.Background(), dir+"/backup", nil), set.Close()))

	run := func(storage *etcdraft.Storage) error { return countTwenty(storage, false) }
	fmt.Println(errors.Is(withGroup(dir+"/backup", run), wal.ErrRolledBack))
	check(wal.AcceptRollback(dir+"/backup", nil))
	check(withGroup(dir+"/backup", run))
	// Output:
	// true
	// 20
}
