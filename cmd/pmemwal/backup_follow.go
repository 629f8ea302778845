package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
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

// follow updates the copy whenever the log has changed. Once there is a copy, Ctrl-C is its normal end.
func (c *copier) follow(log *wal.Log) error {
	ctx := c.cmd.Context()
	var copiedNext uint64
	var copiedControl []byte
	last := c.options.Next
	for {
		// Every change but an append shows in the control file. If that cannot be read, the update says why.
		control, _ := os.ReadFile(c.dir + "/" + format.ControlName)
		if _, next := log.Bounds(); next != copiedNext || control == nil || !bytes.Equal(control, copiedControl) {
			c.options.Next = min(last, next)
			result, err := c.copy(log)
			if ctx.Err() != nil && copiedNext != 0 {
				return nil
			}
			if err != nil {
				return err
			}
			copiedNext, copiedControl = result.Next, control
			_, next = log.Bounds()
			next = min(next, cmp.Or(last, next))
			if err := show(c.cmd, lagging{result, next - min(next, result.Next)}, c.asJSON); err != nil || result.Next == last {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPause):
		}
	}
}
