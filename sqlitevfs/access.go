package sqlitevfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const noOwner = -1 // which Chown leaves as it is

// access says who may use a file.
type access struct {
	user, group int
	mode        fs.FileMode
	acl         []byte
}

func accessOf(path string) (access, error) {
	info, err := os.Stat(path)
	if err != nil {
		return access{}, err
	}
	user, group := ownerOf(info)
	return access{user, group, info.Mode().Perm(), aclOf(path)}, nil
}

// accessIn returns the widest access at which a file in dir is closed to all who cannot use the database.
func accessIn(dir, database string) (access, error) {
	dir, dirErr := filepath.EvalSymlinks(dir)
	database, databaseErr := filepath.EvalSymlinks(database)
	if err := errors.Join(dirErr, databaseErr); err != nil {
		return access{}, err
	}
	allowed, err := accessOf(database)
	if err != nil {
		return access{}, err
	}
	// A directory above both guards both.
	for parent := filepath.Dir(database); !contains(parent, dir); parent = filepath.Dir(parent) {
		gate, err := accessOf(parent)
		if err != nil {
			return access{}, err
		}
		allowed = allowed.behind(gate)
	}
	allowed.mode = allowed.mode&0o666 | 0o600
	return allowed, nil
}

func contains(parent, path string) bool {
	relative, err := filepath.Rel(parent, path)
	return err != nil || filepath.IsLocal(relative)
}

// behind takes from a whoever cannot enter a directory, and more where one group and a mode cannot say just that.
func (a access) behind(gate access) access {
	const groupEnters, allEnter = 0o010, 0o011
	if gate.acl == nil && gate.mode&allEnter == allEnter {
		return a
	}
	if gate.user != a.user && gate.mode&allEnter == 0 {
		a.user = noOwner
	}
	if gate.acl != nil || gate.mode&groupEnters == 0 || a.acl != nil {
		return a.private()
	}
	a = a.withGroup(gate.group)
	a.mode &= 0o770
	return a
}

func (a access) private() access { return access{a.user, a.group, a.mode & 0o700, nil} }

// withGroup gives the members of another group, and all others, only what everyone had.
func (a access) withGroup(group int) access {
	if group == a.group {
		return a
	}
	if a.acl != nil {
		a = a.private()
	}
	everyone := a.mode & (a.mode >> 3) & 0o007
	return access{a.user, group, a.mode&0o700 | everyone<<3 | everyone, nil}
}

// create makes a file with as much of this access as the caller and the file system can give it.
func (a access) create(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// The group comes first, so that the mode never applies to another. The owner comes last, as only it may chmod.
	_ = f.Chown(noOwner, a.group)
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	_, group := ownerOf(info)
	a = a.withGroup(group)
	if setACL(f, a.acl) == nil {
		_ = f.Chmod(a.mode)
	}
	_ = f.Chown(a.user, noOwner)
	return f, nil
}

// open opens a file, and takes from its mode what exceeds this access, unless only its owner can.
func (a access) open(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|noFollow, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	_, group := ownerOf(info)
	mode := info.Mode().Perm()
	if narrowed := mode & a.withGroup(group).mode; narrowed != mode {
		_ = f.Chmod(narrowed)
	}
	return f, nil
}

func (a access) openOrCreate(path string) (*os.File, error) {
	f, err := a.create(path)
	if errors.Is(err, fs.ErrExist) {
		return a.open(path)
	}
	return f, err
}

// guardBeside makes or narrows a WAL beside its database, which the driver would make by the umask alone.
// If it cannot, the driver's own attempt says why.
func guardBeside(wal, database string) {
	if !isUnix {
		return
	}
	allowed, err := accessIn(filepath.Dir(wal), database)
	if err != nil {
		return
	}
	if f, err := allowed.openOrCreate(wal); err == nil {
		_ = f.Close() // nothing was written
	}
}
