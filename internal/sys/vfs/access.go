package vfs

import (
	"io/fs"
	"os"
)

// model is the file that the new files of a Dir take after.
type model struct {
	path  string
	exact bool
	last  fs.FileInfo // stands in while there is no such file; may be nil
}

// Imitate has what is made through d take after the file at path, as that is at the time. What root makes gets its
// owner and group. With exact, whoever makes something gives it that group and mode, whatever the umask or the mode
// that is asked for. Without such a file, root goes by the directory's owner. It must precede any concurrent use of d.
func (d *Dir) Imitate(path string, exact bool) {
	info, _ := os.Stat(path)
	d.model = model{path, exact, info}
}

// pattern describes what new files take after, or is nil if nothing does.
func (d *Dir) pattern() (info fs.FileInfo, exact bool) {
	if d == nil || d.file == nil {
		return nil, false
	}
	if now, err := os.Stat(d.model.path); err == nil {
		return now, d.model.exact
	}
	if d.model.last != nil {
		return d.model.last, d.model.exact
	}
	info, _ = d.file.Stat()
	return info, false
}

// Adopt treats a new file outside the directory as Open does one inside. It fails as CheckAccess does.
func (d *Dir) Adopt(f *File) error {
	if file := Native(f.handle); file != nil {
		return pathError("create", f.name, d.give(file))
	}
	return nil
}

// AdoptDir is Adopt for a new directory that is to hold a copy of d's files, and so for the files that are then made
// through it. Only root fails, as anyone else's copy is their own.
func (d *Dir) AdoptDir(other *Dir) error {
	if other.file == nil {
		return nil
	}
	other.model = d.model
	if err := d.give(other.file); os.Geteuid() == 0 {
		return pathError("create", other.path, err)
	}
	return nil
}

// DirMode returns the mode of a directory that can be entered by whoever can read files of the given one.
func DirMode(file fs.FileMode) fs.FileMode { return file | file&0o444>>2 }
