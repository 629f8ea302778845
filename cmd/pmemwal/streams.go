package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// recordSource is a log or a stream.
type recordSource interface {
	Bounds() (first, next uint64)
	Read(index uint64) ([]byte, error)
	Follow(ctx context.Context, from uint64) iter.Seq2[wal.Record, error]
}

func isSet(log *wal.Log) bool { return log.Stats().Owner == streams.Owner }

func withSet(dir string, opts *wal.Options, use func(*streams.Set) error) error {
	opts.ReadOnly = true
	set, err := streams.Open(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(set), set.Close())
}

func withStream(dir, name string, opts *wal.Options, use func(*streams.Stream) error) error {
	return withSet(dir, opts, func(set *streams.Set) error {
		if !slices.Contains(set.Names(), name) {
			return fmt.Errorf("%s has no stream %q; `pmemwal info %[1]s` lists them", dir, name)
		}
		return use(set.Stream(name))
	})
}

// streamInfo leaves out the values of the meta, which may be large.
type streamInfo struct {
	Name []byte `json:"name"`
	span
	MetaKeys [][]byte `json:"meta_keys"`
}

func listStreams(dir string, opts *wal.Options) (list []streamInfo, err error) {
	err = withSet(dir, opts, func(set *streams.Set) error {
		list = []streamInfo{}
		for _, name := range set.Names() {
			info := streamInfo{Name: []byte(name), MetaKeys: [][]byte{}}
			info.First, info.Next = set.Stream(name).Bounds()
			for _, key := range set.Stream(name).MetaKeys() {
				info.MetaKeys = append(info.MetaKeys, []byte(key))
			}
			list = append(list, info)
		}
		return nil
	})
	return list, err
}

func (s streamInfo) String() string {
	text := fmt.Sprintf("%q holds %s; the next index is %d", s.Name, describeRange(s.First, s.Next), s.Next)
	if len(s.MetaKeys) > 0 {
		text += fmt.Sprintf("; meta keys %q", s.MetaKeys)
	}
	return text
}
