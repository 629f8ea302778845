package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/wal"
)

const keyAdvice = `--key-file gives the log's key, and --old-key-file each earlier one.
'pmemwal info', with neither, lists the keys that the log needs.`

// keyFlags adds --key-file and --old-key-file to a command, and to the options that it makes.
func keyFlags(cmd *cobra.Command, options func() *wal.Options) func() *wal.Options {
	paths := cmd.Flags().StringArray("key-file", nil, "`path` of the log's key: 32 bytes, raw or in hex or base64")
	oldPaths := cmd.Flags().StringArray("old-key-file", nil, "`path` of an earlier key; may be repeated")
	var keys, oldKeys [][]byte
	// Each file is read once, as it may be a pipe.
	cmd.PersistentPreRunE = func(*cobra.Command, []string) (err error) {
		switch {
		case len(*paths) > 1:
			return errors.New("--key-file is given more than once; give earlier keys as --old-key-file")
		case len(*paths) == 0 && len(*oldPaths) > 0:
			return errors.New("--old-key-file needs --key-file")
		}
		keys, err = readKeys("--key-file", *paths)
		if err != nil {
			return err
		}
		oldKeys, err = readKeys("--old-key-file", *oldPaths)
		return err
	}
	return func() *wal.Options {
		opts := options()
		if len(keys) > 0 {
			opts.Key, opts.OldKeys = keys[0], oldKeys
		}
		return opts
	}
}

func readKeys(flag string, paths []string) (keys [][]byte, err error) {
	for _, path := range paths {
		key, err := readKey(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// lacksKey reports whether the log is encrypted, and no key was given.
func (p provenance) lacksKey(opts *wal.Options) bool { return len(p.Keys) > 0 && opts.Key == nil }

// missingKeys returns the keys that the log needs beyond those that were given, if any were.
func (p provenance) missingKeys(opts *wal.Options) []string {
	if opts.Key == nil {
		return nil
	}
	given := append([][]byte{opts.Key}, opts.OldKeys...)
	return slices.DeleteFunc(slices.Clone(p.Keys), func(id string) bool {
		return slices.ContainsFunc(given, func(key []byte) bool { return wal.KeyID(key) == id })
	})
}
