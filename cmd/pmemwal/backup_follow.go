package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// followPause comes between updates, each of which costs a few syncs however little it copies.
const followPause = 250 * time.Millisecond

// lagging is a copy that is being kept current.
type lagging struct {
	copied
	Behind uint64 `json:"behind"` // the indexes that the log has given out past its end
}

func (l lagging) lines() []string {
	return []string{fmt.Sprintf("%s; %d behind", l.copied.lines()[0], l.Behind)}
}

// A backupFollower keeps a copy current.
type backupFollower struct {
	*copier
	log *wal.Log
	end uint64 // the index after --to, or 0

	// These are as of the last update, and zero before the first.
	copiedNext    uint64
	copiedControl []byte
}

// follow updates the copy whenever the log has changed. Once there is a copy, Ctrl-C is its normal end.
func (c *copier) follow(log *wal.Log) error {
	ctx := c.cmd.Context()
	f := backupFollower{copier: c, log: log, end: c.options.Next}
	if err := f.update(ctx); err != nil {
		return err
	}
	// A copy that vanishes, as when its volume is unmounted, is not begun again in what is left.
	f.options.MustExist = true
	for f.copiedNext != f.end {
		select {
		case <-ctx.Done():
			// The writer may have been stopped just before. A second signal still kills.
			return f.update(context.WithoutCancel(ctx))
		case <-time.After(followPause):
		}
		if err := f.update(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// update does nothing if the log is as it was.
func (f *backupFollower) update(ctx context.Context) error {
	// Every change but an append shows in the control file. If that cannot be read, the copy says why.
	control, _ := os.ReadFile(controlPath(f.dir))
	_, next := f.log.Bounds()
	if next == f.copiedNext && control != nil && bytes.Equal(control, f.copiedControl) {
		return nil
	}
	f.options.Next = min(f.end, next)
	result, err := f.copy(ctx, f.log)
	if err != nil {
		return err
	}
	f.copiedNext, f.copiedControl = result.Next, control
	_, next = f.log.Bounds()
	next = min(next, cmp.Or(f.end, next))
	return show(f.cmd, lagging{result, next - min(next, result.Next)}, f.asJSON)
}
