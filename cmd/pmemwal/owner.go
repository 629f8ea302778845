package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// packageOwners begins the name of each of pmemkit's packages that keeps its data in a log.
const packageOwners = "pmemkit/"

const (
	ownerNeeded   = "`name` of the log's owner, if it has one"
	ownerOptional = "fail unless the log's owner has this `name`"
)

// ownerFlag adds --owner to a command, and to the options that it makes.
func ownerFlag(cmd *cobra.Command, usage string, options func() *wal.Options) func() *wal.Options {
	owner := cmd.Flags().String("owner", "", usage)
	return func() *wal.Options {
		opts := options()
		opts.Owner = *owner
		return opts
	}
}

// openWriter opens a log to edit it, which it cannot do in the name of a package that has its own rules for the bytes.
func openWriter(dir string, opts *wal.Options) (*wal.Log, error) {
	if opts.Owner == streams.Owner {
		return nil, fmt.Errorf("--owner %q is refused: only that package can change its logs; give --stream NAME",
			opts.Owner)
	}
	if strings.HasPrefix(opts.Owner, packageOwners) {
		return nil, fmt.Errorf("--owner %.80q is refused: only that package can change its logs", opts.Owner)
	}
	log, err := wal.Open(dir, opts)
	if !errors.Is(err, wal.ErrOwner) {
		return log, err
	}
	found, _ := peek(dir, opts)
	if found.Owner == streams.Owner {
		return nil, needsStream(dir)
	}
	if strings.HasPrefix(found.Owner, packageOwners) {
		return nil, fmt.Errorf("%w; only that package can change it", err)
	}
	return nil, withOwnerHint(err, dir, opts)
}

// withOwnerHint adds to wal.ErrOwner what would get past it.
func withOwnerHint(err error, dir string, opts *wal.Options) error {
	if !errors.Is(err, wal.ErrOwner) {
		return err
	}
	found, ok := peek(dir, opts)
	switch {
	case !ok:
		return fmt.Errorf("%w; --owner must name the log's owner", err)
	case found.Owner == "":
		return fmt.Errorf("%w; leave out --owner", err)
	}
	return fmt.Errorf("%w; to change it in that program's place, give that name as --owner", err)
}

// checkOptionalOwner honours --owner for the calls that wal allows whoever the owner is.
func checkOptionalOwner(dir string, opts *wal.Options) error {
	if opts.Owner == "" {
		return nil
	}
	if found, ok := peek(dir, opts); ok && found.Owner != opts.Owner {
		return fmt.Errorf("%s: %w: its owner is %q, and not %.80q", dir, wal.ErrOwner, found.Owner, opts.Owner)
	}
	return nil
}
