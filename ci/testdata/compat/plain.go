package main

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/wal"
)

// A sequence is a wal.Log or a streams.Stream.
type sequence interface {
	Bounds() (first, next uint64)
	Append(records ...[]byte) (uint64, error)
	Read(index uint64) ([]byte, error)
	TruncateFront(first uint64) error
	SetMeta(key string, value []byte) error
	Meta(key string) ([]byte, bool)
}

type plainStore struct {
	sequence
	close func() error
}

func openPlain(dir string, opts *wal.Options) (store, error) {
	l, err := wal.Open(dir, opts)
	return plainStore{l, l.Close}, err
}

func (s plainStore) Close() error { return s.close() }

func (s plainStore) bounds() (first, next uint64, err error) {
	first, next = s.Bounds()
	return first, next, nil
}

func (s plainStore) appendBatch(first uint64) error {
	_, err := s.Append(records(first)...)
	return err
}

func (s plainStore) checkRecord(index uint64) error {
	data, err := s.Read(index)
	if err != nil {
		return err
	}
	return equal(fmt.Sprint("record ", index), string(data), string(record(index)))
}

func (s plainStore) checkpoint(count uint64) error {
	return errors.Join(s.TruncateFront(firstKept(count)), s.SetMeta(countKey, fmt.Append(nil, count)))
}

func (s plainStore) checkCount(count uint64) error {
	value, _ := s.Meta(countKey)
	return equal("meta", string(value), fmt.Sprint(count))
}
