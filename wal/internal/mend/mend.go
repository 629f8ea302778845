package mend

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// mend gives each of the segments a sound file, the records that are healed, and the gaps and seals that bridge its
// holes.
func (p *Plan) mend(ctx context.Context, sequences []uint64, runs []run, bridges bridges) error {
	for _, sequence := range sequences {
		header, err := p.headerFor(sequence)
		if err == nil {
			err = store.Restore(ctx, p.log.Dir, header, p.State.Owner, p.log.Mode)
		}
		if err != nil {
			return err
		}
		err = store.Patch(p.log.Dir, p.path(sequence), func(file *vfs.File) error {
			for ; len(runs) > 0 && runs[0].from.Segment == sequence; runs = runs[1:] {
				r := runs[0]
				if err := recovery.Rewrite(r.cursor(), r.to, file); err != nil {
					return err
				}
			}
			for _, b := range bridges[sequence] {
				if _, err := file.WriteAt(header.Salt.AppendEmpty(nil, b.offset, b.header), b.offset); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// headerFor returns a segment's header. One that is lost gets that of the smallest segment, with a new salt.
func (p *Plan) headerFor(sequence uint64) (format.SegmentHeader, error) {
	if header, ok := p.log.Headers[sequence]; ok {
		return header, nil
	}
	catalog := p.alone(p.State.Log, sequence)
	defer catalog.Close()
	header, err := catalog.Header(catalog.View(), sequence)
	if !errors.Is(err, format.ErrCorrupt) {
		return header, err
	}
	return format.Filler(p.State.Log, sequence, p.log.Dir.Random()), nil
}

// bridge is a gap or a seal that leads over a hole.
type bridge struct {
	offset int64
	header format.Header
}

// bridges lists them by segment.
type bridges map[uint64][]bridge

func (b bridges) haveGap() bool {
	isGap := func(one bridge) bool { return one.header.Flags&format.Gap != 0 }
	return slices.ContainsFunc(slices.Concat(slices.Collect(maps.Values(b))...), isGap)
}

// bridgesOver returns those over holes. They have the epoch of what follows the hole, so that nothing
// which was cut can come after them.
func bridgesOver(holes []Hole) bridges {
	bridges := bridges{}
	for _, hole := range holes {
		for at, h := range format.Bridge(hole.From, hole.To, hole.Epoch) {
			bridges[at.Segment] = append(bridges[at.Segment], bridge{at.Offset, h})
		}
	}
	return bridges
}
