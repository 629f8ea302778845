package raftstore

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/pmemkit/pmem/wal"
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
	return s.setMeta(bytesPrefix+string(key), value)
}

// Get returns the value that Set stored, or an empty one.
func (s *Store) Get(key []byte) ([]byte, error) {
	value, _, err := s.meta(bytesPrefix + string(key))
	return value, err
}

// SetUint64 stores a number.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.setMeta(numberPrefix+string(key), binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns the number that SetUint64 stored, or 0.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, ok, err := s.meta(numberPrefix + string(key))
	if !ok {
		return 0, err
	}
	if len(value) != 8 {
		return 0, fmt.Errorf("raftstore: the value of %q has %d bytes, and is not a number", key, len(value))
	}
	return binary.BigEndian.Uint64(value), nil
}

func (s *Store) setMeta(key string, value []byte) error {
	return s.change(func(log *wal.Log) error { return log.SetMeta(key, value) })
}

func (s *Store) meta(key string) (value []byte, ok bool, err error) {
	err = s.read(func(log *wal.Log) error {
		if s.failed == nil {
			value, ok = log.Meta(key)
			return nil
		}
		// The files may show a vote that is not durable, which raft would grant without storing it again.
		value, ok = s.failed.meta[key]
		value = bytes.Clone(value)
		return nil
	})
	return value, ok, err
}
