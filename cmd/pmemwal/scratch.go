package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const scratchPrefix = "pmemwal-scratch-"

const scratchHelp = `The work is done in a new directory in DIR, which is removed at the end, also after
an error or Ctrl-C. No other file is touched, so DIR may hold a live log, which is
slowed meanwhile. If the process is killed outright, delete ` + scratchPrefix + `*.`

// withScratch runs use in a new directory in dir, and then removes that. Print afterwards:
// a process that waits on a stalled output is apt to be killed, and would leave the directory.
func withScratch(dir string, use func(scratch string) error) (err error) {
	scratch, err := makeScratch(dir)
	if err != nil {
		if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
			err = pathErr.Err
		}
		return fmt.Errorf("make a scratch directory in %s: %w", dir, err)
	}
	parent, openErr := os.OpenRoot(filepath.Dir(scratch))
	defer func() {
		removeErr := os.RemoveAll(scratch)
		if openErr == nil { // dir may have been moved meanwhile
			removeErr = cmp.Or(removeErr, parent.RemoveAll(filepath.Base(scratch)), parent.Close())
		}
		if removeErr != nil {
			err = errors.Join(err, fmt.Errorf("%s is left behind: %w", scratch, removeErr))
		}
	}()
	return use(scratch)
}

func makeScratch(dir string) (string, error) {
	// filepath.Join would take "link/.." for another directory than the system does.
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(dir, scratchPrefix)
}
