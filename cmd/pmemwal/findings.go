package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// findings is a wal.Report as the command line gives it.
type findings struct {
	First    uint64   `json:"first"`
	Next     uint64   `json:"next"`
	Damage   []place  `json:"damage"`
	LostFrom uint64   `json:"lost_from"`
	LostTo   uint64   `json:"lost_to"`
	Lost     []span   `json:"lost"`
	Healed   []span   `json:"healed"`
	Gaps     []span   `json:"gaps"`
	Warnings []string `json:"warnings"`
	Kept     string   `json:"kept,omitempty"`
	provenance
	Set *setFindings `json:"set,omitempty"`
}

type place struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset"`
	Index  uint64 `json:"index"`
	Reason string `json:"reason"`
	Next   uint64 `json:"next"`
}

// newFindings adds the provenance of the log in dir, unless damage hides it, and what a set lacks.
func newFindings(ctx context.Context, r wal.Report, dir string, opts *wal.Options) (f findings, err error) {
	f = findings{
		First: r.First, Next: r.Next, Damage: []place{}, LostFrom: r.LostFrom, LostTo: r.LostTo,
		Lost: spans(r.Lost), Healed: spans(r.Healed), Gaps: spans(r.Gaps), Warnings: append([]string{}, r.Warnings...), Kept: r.Kept,
	}
	f.provenance, _ = peek(dir, opts)
	for _, damage := range r.Damage {
		f.Damage = append(f.Damage, place{damage.Path, damage.Offset, damage.Index, damage.Reason, damage.Next})
	}
	for _, id := range f.missingKeys(opts) {
		f.Warnings = append(f.Warnings, "key "+id+" was not given, so only checksums were checked of what it wrote")
	}
	switch {
	case f.Owner != streams.Owner:
	case f.lacksKey(opts):
		f.Warnings = append(f.Warnings, "only checksums were checked; with --key-file, the set is opened too")
	default:
		f.Set, err = inspectSet(ctx, dir, opts)
		f.RolledBack, f.Set.logDamaged = f.RolledBack || f.Set.rolledBack, len(r.Damage) > 0 && r.Kept == ""
	}
	return f, err
}

// found returns the lines that every command which checks a log begins with.
func (f findings) found() (lines []string) {
	for _, warning := range f.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	for _, gap := range f.Gaps {
		lines = append(lines, "gap: "+gap.indexes())
	}
	for _, p := range f.Damage {
		lines = append(lines, "damage: "+p.String())
	}
	if len(f.Damage) == 0 && f.Set.isSound() {
		lines = append(lines, "no damage: "+describeRange(f.First, f.Next))
	}
	return lines
}

func (f findings) lines() []string { return slices.Concat(f.outcome(), f.facts(), f.Set.lines()) }

func (f findings) outcome() []string {
	lines := f.found()
	kept, lost := describeRange(f.First, f.LostFrom), describeRange(f.LostFrom, f.LostTo)
	switch {
	case len(f.Damage) == 0 || f.First == 0:
		return lines
	case f.Kept != "":
		return append(lines, fmt.Sprintf("repaired: kept %s and dropped %s; the next index is %d", kept, lost, f.Next), keptLine(f.Kept))
	}
	return append(lines, "a salvage would lose at most "+describeCount(f.Lost)+" of those found",
		fmt.Sprintf("a repair would keep %s and drop %s", kept, lost))
}

func keptLine(dir string) string { return "the files as they were are in " + dir }

func (p place) String() string {
	text := fmt.Sprintf("%s in %s at offset %d", p.Reason, p.Path, p.Offset)
	switch {
	case p.Index == 0:
		return text
	case p.Next == 0:
		return fmt.Sprintf("%s (from record %d)", text, p.Index)
	}
	return fmt.Sprintf("%s (%s)", text, describeRange(p.Index, max(p.Index, p.Next)))
}

// A span is a wal.Range as the command line gives it.
type span struct {
	First uint64 `json:"first"`
	Next  uint64 `json:"next"`
}

// spans never returns nil, which JSON would give as null.
func spans(ranges []wal.Range) []span {
	all := make([]span, len(ranges))
	for i, r := range ranges {
		all[i] = span(r)
	}
	return all
}

func (s span) records() string { return s.describe("record", "records") }
func (s span) indexes() string { return s.describe("index", "indexes") }

func (s span) describe(one, many string) string {
	switch s.Next - s.First {
	case 0:
		return "no " + many
	case 1:
		return fmt.Sprintf("%s %d", one, s.First)
	}
	return fmt.Sprintf("%s %d to %d", many, s.First, s.Next-1)
}

func describeRange(first, next uint64) string { return span{first, next}.records() }

func describeCount(all []span) string {
	var count uint64
	for _, s := range all {
		count += s.Next - s.First
	}
	if count == 1 {
		return "1 record"
	}
	return fmt.Sprintf("%d records", count)
}
