package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func init() { subcommands = append(subcommands, newConsumersCommand) }

func newConsumersCommand() *cobra.Command {
	var seek indexFlag
	cmd := &cobra.Command{
		Use:   "consumers DIR [NAME]",
		Short: "List, move or remove a log's consumers",
		Long: `List the consumers of the log in DIR, or the one called NAME: the first index that
each has not acknowledged, how many records are pending and since when, and how
many it has lost. Beside a live writer, this may be a second old.

--seek N counts every record before N as acknowledged, and none from N on. It
and --remove only say what they would do until given --apply.

Names are quoted as in a Go string. In JSON they are base64.`,
		Example: `  pmemwal consumers data
  pmemwal consumers data mailer --seek 1000 --apply
  pmemwal consumers data mailer --remove --apply`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return operands("DIR", "NAME")(cmd, args)
			}
			return operands("DIR")(cmd, args)
		},
	}
	asJSON := jsonFlag(cmd)
	options := ownerFlag(cmd, ownerNeeded, movedBufferFlag(cmd))
	cmd.Flags().Var(&seek, "seek", "next record to deliver to NAME")
	remove := cmd.Flags().Bool("remove", false, "forget NAME")
	apply := cmd.Flags().Bool("apply", false, "make the change")
	changes := func() bool { return seek != 0 || *remove }
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case seek != 0 && *remove:
			return errors.New("--seek and --remove exclude each other")
		case changes() && len(args) < 2:
			return errors.New("NAME is missing")
		case *apply && !changes():
			return errors.New("--apply needs --seek or --remove")
		}
		return nil
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		dir := args[0]
		if err := checkOptionalOwner(dir, options()); err != nil {
			return err
		}
		if !changes() {
			return withReadOnly(dir, options(), func(log *wal.Log) error {
				found, err := findConsumers(log, dir, args[1:])
				if err != nil {
					return err
				}
				if err := show(cmd, consumerList{found}, *asJSON); err != nil || !log.Recovery().Damaged {
					return err
				}
				return damaged(dir)
			})
		}
		change := consumerChange{Name: []byte(args[1]), Next: uint64(seek), Removed: *remove}
		// A reader checks first, as a writer's Open ends a backup.
		err := withReadOnly(dir, options(), func(log *wal.Log) error { return change.plan(log, dir) })
		if err == nil && *apply {
			err = withWriter(dir, options(), func(log *wal.Log) error { return change.apply(log, dir) })
		}
		if err != nil {
			return err
		}
		return show(cmd, change, *asJSON)
	})
	return cmd
}

type consumerInfo struct {
	Name    []byte    `json:"name"`
	Next    uint64    `json:"next"`
	Pending uint64    `json:"pending"`
	Oldest  time.Time `json:"oldest_pending,omitzero"`
	Lost    uint64    `json:"lost"`
}

func listConsumers(log *wal.Log) []consumerInfo {
	list := []consumerInfo{}
	for _, c := range log.Stats().Consumers {
		info := consumerInfo{Name: []byte(c.Name), Next: c.Next, Pending: c.Pending, Lost: c.Lost}
		if c.Pending > 0 {
			info.Oldest = timeNear(log, c.Next, afterGap)
		}
		list = append(list, info)
	}
	return list
}

// timeNear returns the time of a record, or of the first that leaving gaps leads to. It is zero if it is unknown.
func timeNear(log *wal.Log, index uint64, leave func(*wal.GapError) uint64) time.Time {
	for log.Stats().Version >= timedVersion {
		at, err := log.TimeOf(index)
		var gap *wal.GapError
		if !errors.As(err, &gap) {
			return at
		}
		index = leave(gap)
	}
	return time.Time{}
}

func afterGap(gap *wal.GapError) uint64  { return gap.Next }
func beforeGap(gap *wal.GapError) uint64 { return gap.First - 1 }

// findConsumers returns all of a log's consumers, or the one that names has.
func findConsumers(log *wal.Log, dir string, names []string) ([]consumerInfo, error) {
	owner := log.Stats().Owner
	if owner == streams.Owner {
		return nil, fmt.Errorf("%s belongs to %q: it is a set of streams, which has no consumers", dir, owner)
	}
	if strings.HasPrefix(owner, packageOwners) {
		return nil, fmt.Errorf("%s belongs to %q, whose logs have no consumers", dir, owner)
	}
	all := listConsumers(log)
	if len(names) == 0 {
		return all, nil
	}
	at := slices.IndexFunc(all, func(c consumerInfo) bool { return string(c.Name) == names[0] })
	if at < 0 {
		return nil, fmt.Errorf("%s has no consumer %.255q; `pmemwal consumers %[1]s` lists them", dir, names[0])
	}
	return all[at : at+1], nil
}

func (c consumerInfo) String() string {
	text := fmt.Sprintf("%q is at %d, with %d pending", c.Name, c.Next, c.Pending)
	if !c.Oldest.IsZero() {
		text += " since " + formatTime(c.Oldest)
	}
	if c.Lost > 0 {
		text += fmt.Sprintf("; it has lost %d", c.Lost)
	}
	return text
}

type consumerList struct {
	Consumers []consumerInfo `json:"consumers"`
}

func (l consumerList) lines() (lines []string) {
	if len(l.Consumers) == 0 {
		return []string{"the log has no consumers"}
	}
	for _, c := range l.Consumers {
		lines = append(lines, c.String())
	}
	return lines
}

// A consumerChange moves a consumer from Previous to Next, or removes it.
type consumerChange struct {
	Name     []byte `json:"name"`
	Previous uint64 `json:"previous"`
	Next     uint64 `json:"next,omitempty"`
	Removed  bool   `json:"removed"`
	Applied  bool   `json:"applied"`
}

func (c *consumerChange) plan(log *wal.Log, dir string) error {
	found, err := findConsumers(log, dir, []string{string(c.Name)})
	if err != nil {
		return err
	}
	c.Previous = found[0].Next
	first, next := log.Bounds()
	switch {
	case log.Recovery().Damaged:
		return damaged(dir)
	case !c.Removed && (c.Next < first || c.Next > next):
		return fmt.Errorf("--seek %d is outside the log, which holds %s; its next index is %d",
			c.Next, describeRange(first, next), next)
	}
	return nil
}

// apply plans again under the writer's lock, since Log.Consumer would create one that has gone meanwhile.
func (c *consumerChange) apply(log *wal.Log, dir string) error {
	if err := c.plan(log, dir); err != nil {
		return err
	}
	c.Applied = true
	if c.Removed {
		return log.RemoveConsumer(string(c.Name))
	}
	consumer, err := log.Consumer(string(c.Name))
	if err != nil {
		return err
	}
	return consumer.Seek(c.Next)
}

func (c consumerChange) lines() []string {
	change := fmt.Sprintf("%q from %d to %d", c.Name, c.Previous, c.Next)
	verb := "move"
	if c.Removed {
		change = fmt.Sprintf("%q, at %d", c.Name, c.Previous)
		verb = "remove"
	}
	if c.Applied {
		return []string{verb + "d " + change}
	}
	return []string{"would " + verb + " " + change + "; nothing was changed, and --apply does it"}
}
