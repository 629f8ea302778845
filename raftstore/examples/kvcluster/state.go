package main

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"

	"github.com/hashicorp/raft"
)

const (
	opPut    = 'P'
	opDelete = 'D'

	changeHeaderSize = 3
)

// A change is the data of one raft entry:
//
//	op (1 byte) | key length (2, big-endian) | key | value
type change struct {
	op         byte
	key, value string
}

func (c change) encode() []byte {
	data := binary.BigEndian.AppendUint16([]byte{c.op}, uint16(len(c.key)))
	return append(append(data, c.key...), c.value...)
}

func decodeChange(data []byte) (change, bool) {
	if len(data) < changeHeaderSize || data[0] != opPut && data[0] != opDelete {
		return change{}, false
	}
	keySize, rest := int(binary.BigEndian.Uint16(data[1:])), data[changeHeaderSize:]
	if keySize > len(rest) {
		return change{}, false
	}
	return change{op: data[0], key: string(rest[:keySize]), value: string(rest[keySize:])}, true
}

// state is the raft.FSM: what the committed changes add up to on this node.
type state struct {
	mu   sync.RWMutex
	data map[string]string
}

func (s *state) get(key string) (string, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	value, ok := s.data[key]
	return value, ok
}

func (s *state) size() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.data)
}

func (s *state) Apply(entry *raft.Log) any {
	c, ok := decodeChange(entry.Data)
	if !ok {
		// Skipping it would let this node differ from one that understands it.
		panic(fmt.Sprintf("kvcluster: entry %d is not a change that this version knows", entry.Index))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.op == opDelete {
		delete(s.data, c.key)
	} else {
		s.data[c.key] = c.value
	}
	return nil
}

// Snapshot copies the map, because changes go on while raft writes the copy out.
func (s *state) Snapshot() (raft.FSMSnapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return snapshot(maps.Clone(s.data)), nil
}

func (s *state) Restore(source io.ReadCloser) error {
	data := make(map[string]string)
	for decoder := gob.NewDecoder(source); ; {
		var p pair
		if err := decoder.Decode(&p); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		data[p.Key] = p.Value
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data = data
	return nil
}

// A snapshot is stored as a gob stream of pairs. Raft closes or cancels the sink.
type snapshot map[string]string

type pair struct{ Key, Value string }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	encoder := gob.NewEncoder(sink)
	for key, value := range s {
		if err := encoder.Encode(pair{key, value}); err != nil {
			return err
		}
	}
	return nil
}

func (snapshot) Release() {}
