package main

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// A logOrStream is a *wal.Log or a *streams.Stream.
type logOrStream interface {
	Bounds() (first, next uint64)
	Read(index uint64) ([]byte, error)
	Records(from uint64) iter.Seq2[wal.Record, error]
	Follow(ctx context.Context, from uint64) iter.Seq2[wal.Record, error]
	TruncateFront(first uint64) error
	TruncateBack(next uint64) error
	Meta(key string) ([]byte, bool)
	MetaKeys() []string
	SetMeta(key string, value []byte) error
}

// A target is what a command has opened.
type target struct {
	logOrStream
	noun      string // "log" or "stream"
	damaged   bool
	consumers []wal.ConsumerStats
}

func logTarget(log *wal.Log) target {
	return target{log, "log", log.Recovery().Damaged, log.Stats().Consumers}
}

// A selector opens the log in a directory, or with --stream one stream of the set there.
type selector struct {
	cmd     *cobra.Command
	stream  *string
	options func() *wal.Options
}

func streamFlag(cmd *cobra.Command, options func() *wal.Options) selector {
	return selector{cmd, cmd.Flags().String("stream", "", "`name` of the stream, if DIR is a set of streams"), options}
}

func (s selector) isStream() bool { return s.cmd.Flags().Changed("stream") }

func (s selector) checkFlags() error {
	if s.isStream() && s.cmd.Flags().Changed("owner") {
		return errors.New("--owner and --stream exclude each other: a set is its own owner")
	}
	return nil
}

func (s selector) targetIn(set *streams.Set) target {
	return target{set.Stream(*s.stream), "stream", set.Recovery().Damaged, nil}
}

// read never shows the log beneath a set, which holds what streams have dropped.
func (s selector) read(dir string, use func(target) error) error {
	if !s.isStream() {
		return withReadOnly(dir, s.options(), func(log *wal.Log) error {
			if isSet(log) {
				return needsStream(dir)
			}
			if provenanceOf(log.Stats()).lacksKey(s.options()) {
				return fmt.Errorf("%s is encrypted: %w", dir, wal.ErrKey)
			}
			return use(logTarget(log))
		})
	}
	return withReadOnlySet(dir, s.options(), func(set *streams.Set) error {
		if err := checkStreamExists(set, dir, *s.stream); err != nil {
			return errors.Join(err, checkCurrent(s.cmd.Context(), set, dir))
		}
		if err := use(s.targetIn(set)); err != nil {
			return err
		}
		return checkCurrent(s.cmd.Context(), set, dir)
	})
}

// edit creates no log, set or stream.
func (s selector) edit(dir string, use func(target) error) error {
	opts := s.options()
	if !s.isStream() {
		return withWriter(dir, opts, func(log *wal.Log) error { return use(logTarget(log)) })
	}
	prepareEdit(dir, opts)
	check := func(set *streams.Set) error {
		return errors.Join(checkStreamExists(set, dir, *s.stream), checkNotRaft(set.Stream(*s.stream)))
	}
	return withCheckedSet(dir, opts, check, func(set *streams.Set) error { return use(s.targetIn(set)) })
}
