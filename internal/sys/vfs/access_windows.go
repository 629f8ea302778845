package vfs

import (
	"io/fs"
	"os"
)

// On Windows a new file inherits its access, so these have nothing to do.

func (*Dir) give(*os.File) error { return nil }

// CheckAccess fails if new files would lock out the users of the one that they imitate.
func (*Dir) CheckAccess(fs.FileMode) error { return nil }

// AdoptVacant is AdoptDir for an empty directory that someone else has made.
func (*Dir) AdoptVacant(*Dir, fs.FileMode) error { return nil }

// Narrow leaves a file outside the directory open to no more users than the files inside.
func (*Dir) Narrow(*File, fs.FileMode) error { return nil }
