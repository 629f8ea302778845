package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// raftKeys begins each key that package etcdraft keeps in its streams.
const raftKeys = "etcdraft/"

func isSet(log *wal.Log) bool { return log.Stats().Owner == streams.Owner }

func needsStream(dir string) error {
	return fmt.Errorf("%s belongs to %q: it is a set of streams, so give --stream NAME; `pmemwal info %[1]s` lists them",
		dir, streams.Owner)
}

func withSet(dir string, opts *wal.Options, use func(*streams.Set) error) error {
	set, err := streams.Open(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(set), set.Close())
}

func withReadOnlySet(dir string, opts *wal.Options, use func(*streams.Set) error) error {
	reading := *opts
	reading.ReadOnly = true
	reading.RequirePmem = false
	return withSet(dir, &reading, use)
}

// withCheckedSet opens a set for writing if check passes. A reader checks first, as a writer's Open ends a backup.
func withCheckedSet(dir string, opts *wal.Options, check, use func(*streams.Set) error) error {
	if _, exists := peek(dir, opts); exists {
		if err := withReadOnlySet(dir, opts, check); err != nil {
			return err
		}
	}
	return withSet(dir, opts, func(set *streams.Set) error {
		if err := check(set); err != nil {
			return err
		}
		return use(set)
	})
}

func checkStreamExists(set *streams.Set, dir, name string) error {
	if !slices.Contains(set.Names(), name) {
		return fmt.Errorf("%s has no stream %.255q; `pmemwal info %[1]s` lists them", dir, name)
	}
	return nil
}

func checkNotRaft(stream *streams.Stream) error {
	isRaftKey := func(key string) bool { return strings.HasPrefix(key, raftKeys) }
	if slices.ContainsFunc(stream.MetaKeys(), isRaftKey) {
		return fmt.Errorf("stream %q belongs to package etcdraft; only that package can change it", stream.Name())
	}
	return nil
}

// checkCurrent fails if damage hides changes, so that any stream may be out of date.
func checkCurrent(ctx context.Context, set *streams.Set, dir string) error {
	if !set.Recovery().Damaged {
		return nil
	}
	losses, err := set.Losses(ctx)
	if err != nil {
		return err
	}
	if losses.Changes {
		return fmt.Errorf("the stream may be out of date: %w", damaged(dir))
	}
	return nil
}

// streamInfo leaves out the values of the meta, which may be large.
type streamInfo struct {
	Name []byte `json:"name"`
	span
	LiveBytes int64    `json:"live_bytes"`
	MetaKeys  [][]byte `json:"meta_keys"`
}

func listStreams(set *streams.Set) []streamInfo {
	list := []streamInfo{}
	for _, name := range set.Names() {
		stream := set.Stream(name)
		stats := stream.Stats()
		info := streamInfo{[]byte(name), span{stats.First, stats.Next}, stats.LiveBytes, [][]byte{}}
		for _, key := range stream.MetaKeys() {
			info.MetaKeys = append(info.MetaKeys, []byte(key))
		}
		list = append(list, info)
	}
	return list
}

func (s streamInfo) String() string {
	live := humanize.IBytes(uint64(s.LiveBytes))
	text := fmt.Sprintf("%q holds %s, %s live; the next index is %d", s.Name, s.records(), live, s.Next)
	if len(s.MetaKeys) > 0 {
		text += fmt.Sprintf("; meta keys %q", s.MetaKeys)
	}
	return text
}
