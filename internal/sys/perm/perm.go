// Package perm keeps a file that lies apart from its database, such as a WAL, closed to those whom the database and
// the directories above it keep out.
package perm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const noOwner = -1 // which Chown leaves as it is

// Access says who may use a file.
type Access struct {
	user, group int
	mode        fs.FileMode
	acl         []byte
}

// Gates describes dir, which has no links in it, and the directories above it, but not those that contain shared.
// With an empty shared it goes up to the root.
func Gates(dir, shared string) (gates []Access, err error) {
	for shared == "" || !contains(dir, shared) {
		gate, err := accessOf(dir)
		if err != nil {
			return nil, err
		}
		gates = append(gates, gate)
		if filepath.Dir(dir) == dir {
			break
		}
		dir = filepath.Dir(dir)
	}
	return gates, nil
}

// ReadGate describes a file that must be read to get further, as a directory must be entered.
func ReadGate(info fs.FileInfo) Access {
	user, group := ownerOf(info)
	return Access{user: user, group: group, mode: info.Mode() & 0o444 >> 2}
}

// Withheld returns the permissions that a file must lack, lest it let in someone whom a gate's mode keeps out.
func Withheld(file fs.FileInfo, gates []Access) fs.FileMode {
	_, group := ownerOf(file)
	allowed := Access{group: group, mode: fs.ModePerm}
	for _, gate := range gates {
		gate.acl = nil
		allowed = allowed.behind(gate).withGroup(group)
	}
	return fs.ModePerm &^ allowed.mode
}

func accessOf(path string) (Access, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Access{}, err
	}
	user, group := ownerOf(info)
	return Access{user, group, info.Mode().Perm(), aclOf(path)}, nil
}

// In returns the widest access at which a file in dir is closed to all who cannot use the database.
func In(dir, database string) (Access, error) {
	dir, dirErr := filepath.EvalSymlinks(dir)
	database, databaseErr := filepath.EvalSymlinks(database)
	if err := errors.Join(dirErr, databaseErr); err != nil {
		return Access{}, err
	}
	allowed, err := accessOf(database)
	if err != nil {
		return Access{}, err
	}
	gates, err := Gates(filepath.Dir(database), dir) // a directory above both guards both
	if err != nil {
		return Access{}, err
	}
	for _, gate := range gates {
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
func (a Access) behind(gate Access) Access {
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

func (a Access) private() Access { return Access{a.user, a.group, a.mode & 0o700, nil} }

// withGroup gives the members of another group, and all others, only what everyone had.
func (a Access) withGroup(group int) Access {
	if group == a.group {
		return a
	}
	if a.acl != nil {
		a = a.private()
	}
	everyone := a.mode & (a.mode >> 3) & 0o007
	return Access{a.user, group, a.mode&0o700 | everyone<<3 | everyone, nil}
}

// Create makes a file with as much of this access as the caller and the file system can give it.
func (a Access) Create(path string) (*os.File, error) {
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

// Open opens a file, and takes from its mode what exceeds this access, unless only its owner can.
func (a Access) Open(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|NoFollow, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	_, group := ownerOf(info)
	mode := info.Mode().Perm()
	narrowed := mode & a.withGroup(group).mode
	if narrowed != mode {
		_ = f.Chmod(narrowed)
	}
	return f, nil
}

// OpenOrCreate is Create, but opens and narrows a file that exists.
func (a Access) OpenOrCreate(path string) (*os.File, error) {
	f, err := a.Create(path)
	if errors.Is(err, fs.ErrExist) {
		return a.Open(path)
	}
	return f, err
}
