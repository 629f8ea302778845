package testenv

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"testing/fstest"
)

// CopyLive copies the files of an open log as they were at one moment, which is what a kill leaves. Work in the
// background would tear a plain copy, so it reads them until they are the same twice running.
func CopyLive(to, from string) error {
	var last fstest.MapFS
	for {
		files, err := readAll(os.DirFS(from))
		switch {
		case errors.Is(err, fs.ErrNotExist) && len(files) > 0: // one was renamed or deleted meanwhile
			files = nil
		case err != nil:
			return err
		case maps.EqualFunc(files, last, func(a, b *fstest.MapFile) bool { return bytes.Equal(a.Data, b.Data) }):
			return os.CopyFS(to, files)
		}
		last = files
	}
}

func readAll(dir fs.FS) (fstest.MapFS, error) {
	files := fstest.MapFS{}
	return files, fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		files[path] = &fstest.MapFile{Mode: entry.Type()}
		if !entry.IsDir() {
			files[path].Data, err = fs.ReadFile(dir, path)
		}
		return err
	})
}
