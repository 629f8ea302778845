package walfile

import (
	"errors"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// MkdirAll makes a directory and any missing parents, with mode before the umask. The whole path is
// durable on return, even if it was there already: whoever made it may have been killed before a sync.
func MkdirAll(path string, mode fs.FileMode) error {
	if err := vfs.MkdirAll(path, mode); err != nil {
		return err
	}
	resolved, err := vfs.Resolve(path)
	if err != nil {
		return err
	}
	return vfs.SyncAncestors(resolved)
}

// Remove removes a file or an empty directory durably. If there is none it matches fs.ErrNotExist,
// and the absence is durable then too, so a Remove that was killed or failed can be repeated.
func Remove(path string) error {
	removeErr := vfs.Remove(path)
	if removeErr != nil && !errors.Is(removeErr, fs.ErrNotExist) {
		return removeErr
	}
	// If the directory has gone as well, it is that removal which must last.
	for dir := vfs.Parent(path); ; dir = vfs.Parent(dir) {
		err := vfs.SyncDir(dir)
		if err == nil {
			return removeErr
		}
		if !errors.Is(err, fs.ErrNotExist) || dir == vfs.Parent(dir) {
			return err
		}
	}
}

// ReadDir lists a directory in order of name, as os.ReadDir does, and makes that listing durable: no
// crash takes back a Create, Rename or Remove that it shows, even one whose caller was killed.
// The list includes any hidden files that [Create] has left.
func ReadDir(path string) ([]fs.DirEntry, error) {
	entries, err := vfs.ReadEntries(path)
	if err != nil {
		return nil, err
	}
	// The sync comes second, so that it covers all that was seen.
	if err := vfs.IfSyncable(vfs.SyncDir(path)); err != nil {
		return nil, err
	}
	return entries, nil
}

// Rename renames a file durably, replacing any file at newpath. It does not sync
// the file's contents. An open File goes on working, except that Windows renames
// no mapped file.
func Rename(oldpath, newpath string) error {
	if err := vfs.Rename(oldpath, newpath); err != nil {
		return err
	}
	// The new name is durable first, so that a crash cannot leave the file with none.
	oldDir, newDir := vfs.Parent(oldpath), vfs.Parent(newpath)
	if err := vfs.SyncDir(newDir); err != nil || oldDir == newDir {
		return err
	}
	return vfs.SyncDir(oldDir)
}
