package wal

import (
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// openDir opens the directory of this log or of a backup, so that new files there take after its control file.
func (l *Log) openDir(path string) (*vfs.Dir, error) {
	dir, err := vfs.OpenDir(path)
	if err == nil {
		dir.Imitate(dir.Join(format.ControlName), l.keepsMode)
	}
	return dir, err
}

// imitateSegment has a segment stand in for a control file that is lost.
func (l *Log) imitateSegment() {
	names, _ := l.dir.ReadDir(l.path) // the caller is about to meet any error
	if at := slices.IndexFunc(names, format.IsSegmentName); at >= 0 && !slices.Contains(names, format.ControlName) {
		l.dir.Imitate(l.dir.Join(names[at]), l.keepsMode)
	}
}
