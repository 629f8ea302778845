package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	streamsformat "github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// recordSource is a log or a stream.
type recordSource interface {
	Bounds() (first, next uint64)
	Read(index uint64) ([]byte, error)
	Records(from uint64) iter.Seq2[wal.Record, error]
	Follow(ctx context.Context, from uint64) iter.Seq2[wal.Record, error]
}

func isSet(log *wal.Log) bool {
	_, found := log.Meta(streamsformat.AnchorKey)
	return found
}

// refuseSet keeps a command from adding or dropping records that a set's index knows nothing of.
func refuseSet(log *wal.Log) error {
	if isSet(log) {
		return errors.New("the log is a set of streams, whose records only package streams may change")
	}
	return nil
}

// refuseToRepairSet prevents a cut, after which a set would open with shorter streams and older meta.
func refuseToRepairSet(dir string, opts *wal.Options) error {
	set := false
	_ = withReadOnly(dir, opts, func(log *wal.Log) error { // the repair reports a log that does not open
		set = isSet(log)
		return nil
	})
	if set {
		return fmt.Errorf("%s is a set of streams, and a cut would take all of them back in time; %s", dir, salvageAdvice(dir))
	}
	return nil
}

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
