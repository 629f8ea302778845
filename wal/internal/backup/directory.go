package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// partialSuffix matches what partialPath adds to a name.
var partialSuffix = regexp.MustCompile(`^\.[A-Z2-7]{8}\.partial$`)

// partialPath returns a new path beside dst.
func partialPath(dst string) string {
	return filepath.Join(filepath.Dir(dst), partialStem(dst)+"."+vfs.RandomText(dst)[:8]+".partial")
}

func partialStem(dst string) string {
	const longest = 200 // leaves room for the rest in a file name
	name := filepath.Base(dst)
	return strings.ToValidUTF8(name[:min(len(name), longest)], "")
}

// partial is the directory in which a copy is made. A lock on a file in it shows that its backup is alive.
type partial struct {
	*vfs.Dir
	lock *vfs.File
}

// createPartial makes one beside dst. It and its files take after those of source.
func createPartial(source *vfs.Dir, dst string, mode fs.FileMode) (p partial, err error) {
	path := partialPath(dst)
	// Missing parents stay their maker's, so the log's user must be able to pass through them.
	if err := vfs.MkdirAll(vfs.Parent(path), vfs.DirMode(mode)|0o011); err != nil {
		return p, err
	}
	if err = vfs.MkdirAll(path, vfs.DirMode(mode)); err == nil {
		p.Dir, err = openUnlessLink(path)
	}
	if err != nil {
		_ = vfs.Remove(path) // it is empty, if it exists
		return p, err
	}
	if err = source.AdoptDir(p.Dir); err == nil {
		p.lock, err = p.Open(p.Join(format.LockName), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	}
	if err != nil {
		_ = p.discard() // it is empty
		return p, err
	}
	_, _ = p.lock.TryLock(true) // where locks fail, so does a sweep's test of them
	return p, nil
}

// openUnlessLink opens a directory that is to be emptied, which a link could make any other.
func openUnlessLink(path string) (*vfs.Dir, error) {
	dir, err := vfs.OpenDir(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && !info.IsDir() || dir.Moved() {
		return nil, errors.Join(disturbed(path), dir.Close())
	}
	return dir, nil
}

func disturbed(path string) error {
	return fmt.Errorf("%s was deleted, moved or replaced during the backup: %w", path, fs.ErrNotExist)
}

// release readies the directory for its rename, which Windows refuses while anything there is open.
// A crash may bring the lock file back, empty, as it can leave it in any log.
func (p partial) release() error {
	if p.Moved() {
		return disturbed(p.Path())
	}
	if err := errors.Join(p.lock.Close(), p.Remove(p.Join(format.LockName))); err != nil {
		return err
	}
	return p.Close()
}

// discard closes the directory and removes it. If it has been moved, it is only emptied.
func (p partial) discard() error {
	if p.lock != nil {
		_ = p.lock.Close() // nothing was written
	}
	err, moved := empty(p.Dir, func(string) bool { return false }), p.Moved()
	if err = errors.Join(err, p.Close()); err != nil || moved {
		return err
	}
	return vfs.Remove(p.Path())
}

// Discard removes a directory that holds a copy.
func Discard(path string) error {
	dir, err := openUnlessLink(path)
	if err != nil {
		return err
	}
	return partial{Dir: dir}.discard()
}

// empty removes the log's files in dir that are not to be kept.
func empty(dir *vfs.Dir, keep func(name string) bool) error {
	names, err := dir.ReadDir(dir.Path())
	// The control file goes first, durably, so that what is left is no log.
	if slices.Contains(names, format.ControlName) {
		if err := dir.Remove(dir.Join(format.ControlName)); err != nil {
			return err
		}
		if err := dir.SyncDir(dir.Path()); err != nil {
			return err
		}
	}
	for _, name := range names {
		if name != format.ControlName && !foreign(name) && !keep(name) {
			err = errors.Join(err, dir.Remove(dir.Join(name)))
		}
	}
	return err
}

// foreign reports whether no backup makes a file of that name.
func foreign(name string) bool {
	return name != format.ControlName && name != format.NewControlName && name != format.LockName &&
		!format.IsSegmentName(name)
}

// sweep removes what dead backups to dst have left, as far as it can. It spares source, whatever its name.
func sweep(source *vfs.Dir, dst string) {
	parent, stem := filepath.Dir(dst), partialStem(dst)
	names, _ := vfs.ReadDir(parent)
	for _, name := range names {
		suffix, ok := strings.CutPrefix(name, stem)
		path := filepath.Join(parent, name)
		if !ok || !partialSuffix.MatchString(suffix) || path == source.Path() || !abandoned(path) {
			continue
		}
		// A live backup is without its lock for an instant at each end. The rename makes it fail,
		// where it could otherwise publish a copy that is being deleted.
		if taken := partialPath(dst); vfs.RenameNoReplace(path, taken) == nil {
			_ = Discard(taken) // the next backup tries again
		}
	}
}

// abandoned reports whether a directory holds a backup's files alone, and nobody has its lock.
func abandoned(path string) bool {
	dir, err := openUnlessLink(path)
	if err != nil {
		return false
	}
	defer dir.Close() //nolint:errcheck // only read
	if names, err := dir.ReadDir(path); err != nil || slices.ContainsFunc(names, foreign) {
		return false
	}
	lock, err := dir.Open(dir.Join(format.LockName), os.O_RDONLY, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer lock.Close() //nolint:errcheck // only read
	locked, err := lock.Locked()
	return err == nil && !locked
}

// vacant reports whether a directory with these names may be filled: it is empty, or a dead backup has left them.
func vacant(names []string) bool {
	unfinished := slices.Contains(names, format.PartialName) && !slices.Contains(names, format.ControlName)
	return !slices.ContainsFunc(names, func(name string) bool {
		return name != "lost+found" && (!unfinished || name != format.PartialName && foreign(name))
	})
}

// claim durably marks a vacant directory as being filled, and returns the marker, locked.
func claim(dir *vfs.Dir, mode fs.FileMode) (*vfs.File, error) {
	path := dir.Join(format.PartialName)
	marker, err := dir.Open(path, os.O_RDWR|os.O_CREATE, mode)
	if err != nil {
		return nil, err
	}
	if free, err := marker.TryLock(true); err != nil || !free {
		return nil, errors.Join(cmp.Or(err, fmt.Errorf("%w, which is filling %s", store.ErrLocked, dir.Path())),
			marker.Close())
	}
	names, err := dir.ReadDir(dir.Path())
	if err == nil && !vacant(names) { // another backup has just finished
		unclaim(dir, marker, true)
		return nil, fmt.Errorf("%s: %w", dir.Path(), fs.ErrExist)
	}
	if err == nil {
		err = dir.SyncDir(dir.Path())
	}
	if err != nil {
		unclaim(dir, marker, false)
		return nil, err
	}
	return marker, nil
}

// unclaim removes the marker. A copy that is not whole goes first, durably, or it would pass for a damaged log.
func unclaim(dir *vfs.Dir, marker *vfs.File, whole bool) {
	gone := whole || empty(dir, func(string) bool { return false }) == nil && dir.SyncDir(dir.Path()) == nil
	_ = marker.Close() // nothing was written
	if gone {
		_ = dir.Remove(dir.Join(format.PartialName)) // a whole log ignores it, and the next backup takes it over
	}
}
