package main

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/wal"
)

func withReadOnly(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	opts.ReadOnly = true
	return withLog(dir, opts, use)
}

func withLog(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	log, err := wal.Open(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

// withWriter opens an existing log for writing, and so recovers it.
func withWriter(dir string, opts *wal.Options, use func(*wal.Log) error) error {
	prepareEdit(dir, opts)
	log, err := openWriter(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

// prepareEdit sets the options of a writer that neither creates a log nor changes its compression.
func prepareEdit(dir string, opts *wal.Options) {
	found, _ := peek(dir, opts)
	opts.MustExist, opts.Compression = true, found.Compression
}

// damaged is the error for a log in which a read-only Open has found damage.
func damaged(dir string) error {
	return fmt.Errorf("%s: %w; `pmemwal verify %[1]s` shows the extent", dir, errDamaged)
}
