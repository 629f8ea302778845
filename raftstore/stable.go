package raftstore

import (
	"encoding/binary"
	"fmt"
)

// As in raft.InmemStore, byte values and numbers have keys of their own.
const (
	bytesPrefix  = "raft/bytes/"
	numberPrefix = "raft/uint64/"
)

// Set stores a value. All keys and values share the log's meta, of wal.MaxMetaSize bytes.
func (s *Store) Set(key, value []byte) error {
	if value == nil {
		value = []byte{} // to SetMeta, nil deletes
	}
	return s.log.SetMeta(bytesPrefix+string(key), value)
}

// Get returns the value that Set stored, or an empty one.
func (s *Store) Get(key []byte) ([]byte, error) {
	if err := s.checkOpen(); err != nil {
		return nil, err
	}
	value, _ := s.log.Meta(bytesPrefix + string(key))
	return value, nil
}

// SetUint64 stores a number.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.log.SetMeta(numberPrefix+string(key), binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns the number that SetUint64 stored, or 0.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, ok := s.log.Meta(numberPrefix + string(key))
	if err := s.checkOpen(); err != nil || !ok {
		return 0, err
	}
	if len(value) != 8 {
		return 0, fmt.Errorf("raftstore: the value of %q has %d bytes, and is not a number", key, len(value))
	}
	return binary.BigEndian.Uint64(value), nil
}
