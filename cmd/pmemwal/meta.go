package main

import (
	"bufio"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func init() { subcommands = append(subcommands, newMetaCommand) }

func newMetaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "meta DIR [KEY]",
		Short: "List, print, set or delete a log's meta",
		Long: `List the keys of the meta of the log in DIR, or print the value of KEY. A file or
a pipe gets the value's exact bytes, with no newline. A terminal gets them
escaped, as by dump. In JSON, keys and values are base64.

--set and --delete act at once, and print the value that they replace. A set of
streams needs --stream.`,
		Example: `  pmemwal meta data
  pmemwal meta data cursor
  pmemwal meta data cursor --set 1000
  pmemwal meta set cursor --stream tenant-7`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 { // the empty string is a key too
				args = slices.Concat(args[:1], args[2:])
			}
			return operands("DIR")(cmd, args)
		},
	}
	asJSON := jsonFlag(cmd)
	selected := streamFlag(cmd, ownerFlag(cmd, ownerNeeded, movedBufferFlag(cmd)))
	cmd.ValidArgsFunction = selected.completeMeta
	value := cmd.Flags().String("set", "", "store this `value` under KEY")
	deletes := cmd.Flags().Bool("delete", false, "delete KEY")
	sets := &cmd.Flags().Lookup("set").Changed
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case *sets && *deletes:
			return errors.New("--set and --delete exclude each other")
		case (*sets || *deletes) && len(args) < 2:
			return errors.New("KEY is missing")
		case *sets && selected.isStream() && strings.HasPrefix(args[1], raftKeys):
			return fmt.Errorf("only package etcdraft can set a stream's keys under %q", raftKeys)
		}
		return selected.checkFlags()
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		switch {
		case *sets:
			return changeMeta(selected, args[0], metaPair{[]byte(args[1]), []byte(*value)}, *asJSON)
		case *deletes:
			return changeMeta(selected, args[0], metaPair{Key: []byte(args[1])}, *asJSON)
		}
		return selected.read(args[0], func(log target) error {
			if len(args) == 1 {
				return listMeta(cmd, metaPairs(log), *asJSON)
			}
			return printMeta(cmd, log, args[1], *asJSON)
		})
	})
	return cmd
}

type metaPair struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

func metaPairs(log logOrStream) []metaPair {
	pairs := []metaPair{}
	for _, key := range log.MetaKeys() {
		if value, ok := log.Meta(key); ok {
			pairs = append(pairs, metaPair{[]byte(key), value})
		}
	}
	return pairs
}

func listMeta(cmd *cobra.Command, pairs []metaPair, asJSON bool) error {
	if asJSON {
		return showJSON(cmd, map[string][]metaPair{"meta": pairs})
	}
	w, write := bufio.NewWriter(cmd.OutOrStdout()), writerFor(cmd.OutOrStdout())
	for _, pair := range pairs {
		write(w, pair.Key)
		_ = w.WriteByte('\n') // Flush reports it
	}
	return unlessClosedPipe(w.Flush())
}

func printMeta(cmd *cobra.Command, log target, key string, asJSON bool) error {
	value, ok := log.Meta(key)
	if !ok && log.damaged {
		return fmt.Errorf("%w, but %w; `pmemwal verify` names what is lost", noKey(key), errDamaged)
	}
	if !ok {
		return noKey(key)
	}
	if asJSON {
		return showJSON(cmd, metaPair{[]byte(key), value})
	}
	w := bufio.NewWriter(cmd.OutOrStdout())
	if writerFor(cmd.OutOrStdout())(w, value); isTerminal(cmd.OutOrStdout()) {
		_ = w.WriteByte('\n') // Flush reports it
	}
	return unlessClosedPipe(w.Flush())
}

func noKey(key string) error { return fmt.Errorf("the meta has no key %q", key) }

// A metaChange has nil for a value that is absent.
type metaChange struct {
	metaPair
	Previous []byte `json:"previous"`
}

func changeMeta(selected selector, dir string, pair metaPair, asJSON bool) error {
	change, key := metaChange{metaPair: pair}, string(pair.Key)
	err := selected.edit(dir, func(log target) error {
		var ok bool
		if change.Previous, ok = log.Meta(key); !ok && pair.Value == nil {
			return noKey(key)
		}
		return log.SetMeta(key, pair.Value)
	})
	if err != nil {
		return err
	}
	return show(selected.cmd, change, asJSON)
}

func (c metaChange) lines() []string {
	line := fmt.Sprintf("set %q to %q", c.Key, c.Value)
	if c.Value == nil {
		line = fmt.Sprintf("deleted %q", c.Key)
	}
	if c.Previous != nil {
		line += fmt.Sprintf("; it was %q", c.Previous)
	}
	return []string{line}
}

// completeMeta offers directories, and then those of the log's keys that a shell can show.
func (s selector) completeMeta(_ *cobra.Command, args []string, _ string) (keys []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	if len(args) == 1 {
		_ = s.read(args[0], func(log target) error { // or there is no offer
			keys = slices.DeleteFunc(log.MetaKeys(), func(key string) bool { return !plainKey.MatchString(key) })
			return nil
		})
	}
	return keys, cobra.ShellCompDirectiveNoFileComp
}

// plainKey leaves out what a completion script might expand.
var plainKey = regexp.MustCompile(`^[\w./-]+$`)
