//go:build linux

package raft

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync"

	"github.com/hashicorp/raft"
)

// tally sums up a set of commands, each with its index, in whatever order they are added.
type tally struct{ Commands, Sum uint64 }

// Persist makes a tally a raft.FSMSnapshot.
func (t tally) Persist(sink raft.SnapshotSink) error {
	return errors.Join(binary.Write(sink, binary.LittleEndian, t), sink.Close())
}

func (tally) Release() {}

// tallyMachine is a raft.FSM whose state is a tally.
type tallyMachine struct {
	mutex sync.Mutex
	state tally
}

func (m *tallyMachine) add(index uint64, command []byte) {
	term := index * uint64(crc32.ChecksumIEEE(command))
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.state.Commands++
	m.state.Sum += term
}

func (m *tallyMachine) tally() tally {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.state
}

func (m *tallyMachine) Apply(entry *raft.Log) any {
	m.add(entry.Index, entry.Data)
	return nil
}

func (m *tallyMachine) Snapshot() (raft.FSMSnapshot, error) { return m.tally(), nil }

func (m *tallyMachine) Restore(snapshot io.ReadCloser) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return binary.Read(snapshot, binary.LittleEndian, &m.state)
}
