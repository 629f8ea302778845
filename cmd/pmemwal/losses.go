package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// setFindings is what a set lacks, in its streams' own terms.
type setFindings struct {
	Error         string        `json:"error,omitempty"` // why it does not open
	Damaged       bool          `json:"damaged"`
	MissedChanges bool          `json:"missed_changes"`
	LostRecords   []lostRecords `json:"lost_records"`
	LostValues    []lostValue   `json:"lost_values"`
	rolledBack    bool
	logDamaged    bool // so that a writer may be refused
}

type lostRecords struct {
	Stream []byte `json:"stream"`
	span
}

type lostValue struct {
	Stream []byte `json:"stream"`
	Key    []byte `json:"key"`
}

// inspectSet fails only if it is interrupted, or lacks a key.
func inspectSet(ctx context.Context, dir string, opts *wal.Options) (*setFindings, error) {
	f := &setFindings{LostRecords: []lostRecords{}, LostValues: []lostValue{}}
	err := withReadOnlySet(dir, opts, func(set *streams.Set) error { return f.search(ctx, set) })
	if errors.Is(err, wal.ErrKey) {
		return f, err
	}
	if err != nil {
		f.Error = err.Error()
	}
	return f, ctx.Err()
}

func (f *setFindings) search(ctx context.Context, set *streams.Set) error {
	f.Damaged = set.Recovery().Damaged
	f.rolledBack = set.Recovery().RolledBack && !f.Damaged // until a salvage, all may yet be healed
	losses, err := set.Losses(ctx)
	f.MissedChanges = losses.Changes
	for _, lost := range losses.Records {
		f.LostRecords = append(f.LostRecords, lostRecords{[]byte(lost.Stream), span{lost.First, lost.Next}})
	}
	for _, lost := range losses.Values {
		f.LostValues = append(f.LostValues, lostValue{[]byte(lost.Stream), []byte(lost.Key)})
	}
	return err
}

// isSound reports whether a writer can open the set. Like the other methods, it takes nil for a log that is no set.
func (f *setFindings) isSound() bool { return f == nil || f.Error == "" && !f.Damaged }

func (f *setFindings) check(dir string) error {
	switch {
	case f.isSound():
		return nil
	case f.Error != "":
		return fmt.Errorf("%s: the set does not open: %s", dir, f.Error)
	}
	return fmt.Errorf("%s: %w; %s", dir, errDamaged, salvageAdvice(dir))
}

func (f *setFindings) lines() (lines []string) {
	if f == nil {
		return nil
	}
	if f.Error != "" {
		return []string{"set:     it does not open: " + f.Error}
	}
	if f.Damaged {
		lines = append(lines, "set:     it opens only for reading, until it is salvaged")
	}
	if f.MissedChanges {
		lines = append(lines, "set:     changes were missed, so any stream may be as it was before them")
	}
	for _, lost := range f.LostRecords {
		lines = append(lines, fmt.Sprintf("set:     stream %q lacks %s", lost.Stream, lost.records()))
	}
	for _, lost := range f.LostValues {
		lines = append(lines, fmt.Sprintf("set:     stream %q lacks the value of %q", lost.Stream, lost.Key))
	}
	if len(lines) == 0 && f.logDamaged {
		return []string{"set:     no stream is known to lack anything"}
	}
	if len(lines) == 0 {
		return []string{"set:     it opens, and no stream is known to lack anything"}
	}
	return lines
}
