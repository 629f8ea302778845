package crashsim

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// find returns the node at path, which is nil if only its directory exists.
func (m *Machine) find(path string) (dir *node, name string, n *node, err error) {
	n = m.state.Nodes[rootID]
	for part := range strings.SplitSeq(strings.TrimPrefix(filepath.Clean(path), m.root), string(filepath.Separator)) {
		switch {
		case part == "":
			continue
		case n == nil:
			return nil, "", nil, syscall.ENOENT
		case !n.Dir:
			return nil, "", nil, syscall.ENOTDIR
		}
		dir, name, n = n, part, m.state.Nodes[n.Entries[part]]
	}
	return dir, name, n, nil
}

func (m *Machine) existing(path string) (dir *node, name string, n *node, err error) {
	if dir, name, n, err = m.find(path); err == nil && n == nil {
		err = syscall.ENOENT
	}
	return dir, name, n, err
}

func (m *Machine) create(op Op, path string, dir *node, name string) (*node, error) {
	if err := m.before(op, path).err(); err != nil {
		return nil, err
	}
	n := m.state.add(dir.Volume, op == OpMkdir)
	m.state.record(change{Dir: dir.ID, Node: n.ID, Link: name})
	return n, nil
}

// OpenFile implements vfs.FS.
func (m *Machine) OpenFile(path string, flag int, _ fs.FileMode) (vfs.Handle, error) {
	m.enter()
	defer m.leave()
	dir, name, n, err := m.find(path)
	switch {
	case err != nil:
	case n == nil && flag&os.O_CREATE == 0:
		err = syscall.ENOENT
	case n == nil:
		n, err = m.create(OpCreate, path, dir, name)
	case flag&os.O_EXCL != 0:
		err = syscall.EEXIST
	case n.Dir:
		err = syscall.EISDIR
	default:
		err = m.before(OpOpen, path).err()
	}
	if err != nil {
		return nil, err
	}
	if flag&os.O_TRUNC != 0 && n.Size > 0 {
		n.resize(0)
	}
	return &handle{m, n, path, flag}, nil
}

// Mkdir implements vfs.FS.
func (m *Machine) Mkdir(path string, _ fs.FileMode) error {
	m.enter()
	defer m.leave()
	dir, name, n, err := m.find(path)
	if n != nil {
		return syscall.EEXIST
	}
	if err == nil {
		_, err = m.create(OpMkdir, path, dir, name)
	}
	return err
}

// Provide makes the missing directories of a path that starts with a volume, durably and unseen
// by the Interceptor. It stops at a file.
func (m *Machine) Provide(path string) {
	m.enter()
	defer m.leave()
	dir := m.state.Nodes[rootID]
	for name := range strings.SplitSeq(path, string(filepath.Separator)) {
		if dir.Entries[name] == 0 {
			made := m.state.record(change{Dir: dir.ID, Node: m.state.add(dir.Volume, true).ID, Link: name})
			m.state.persist(func(c change) bool { return c.ID == made })
		}
		if dir = m.state.Nodes[dir.Entries[name]]; !dir.Dir {
			return
		}
	}
}

// Remove implements vfs.FS.
func (m *Machine) Remove(path string) error {
	m.enter()
	defer m.leave()
	dir, name, n, err := m.existing(path)
	if err != nil {
		return err
	}
	if len(n.Entries) > 0 {
		return syscall.ENOTEMPTY
	}
	if err = m.before(OpRemove, path).err(); err == nil {
		m.state.record(change{Dir: dir.ID, Node: n.ID, Unlink: name})
	}
	return err
}

// Rename implements vfs.FS.
func (m *Machine) Rename(oldpath, newpath string) error { return m.rename(oldpath, newpath, true) }

// RenameNoReplace implements vfs.FS.
func (m *Machine) RenameNoReplace(oldpath, newpath string) error {
	return m.rename(oldpath, newpath, false)
}

func (m *Machine) rename(oldpath, newpath string, replace bool) error {
	m.enter()
	defer m.leave()
	from, oldName, n, err := m.existing(oldpath)
	if err != nil {
		return err
	}
	to, newName, target, err := m.find(newpath)
	switch {
	case err != nil:
		return err
	case target != nil && (!replace || target.Dir):
		return syscall.EEXIST
	case to.Volume != n.Volume:
		return syscall.EXDEV
	}
	if err := m.before(OpRename, newpath).err(); err != nil {
		return err
	}
	if from == to {
		m.state.record(change{Dir: to.ID, Node: n.ID, Link: newName, Unlink: oldName})
		return nil
	}
	link := m.state.record(change{Dir: to.ID, Node: n.ID, Link: newName})
	m.state.record(change{Dir: from.ID, Node: n.ID, Unlink: oldName, Needs: link})
	return nil
}

func (m *Machine) directory(path string) (*node, error) {
	_, _, n, err := m.existing(path)
	if err == nil && !n.Dir {
		err = syscall.ENOTDIR
	}
	return n, err
}

// ReadDir implements vfs.FS.
func (m *Machine) ReadDir(path string) ([]string, error) {
	m.enter()
	defer m.leave()
	n, err := m.directory(path)
	if err == nil {
		err = m.before(OpReadDir, path).err()
	}
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(n.Entries)), nil
}

// SyncDir implements vfs.FS.
func (m *Machine) SyncDir(path string) error {
	m.enter()
	defer m.leave()
	n, err := m.directory(path)
	if err != nil {
		return err
	}
	if outcome := m.before(OpSyncDir, path); outcome == Drop || outcome.err() != nil {
		return outcome.err()
	}
	m.state.persist(func(c change) bool { return c.Dir == n.ID })
	return nil
}

// Stat implements vfs.FS.
func (m *Machine) Stat(path string) (fs.FileInfo, error) {
	m.enter()
	defer m.leave()
	_, name, n, err := m.existing(path)
	if err != nil {
		return nil, err
	}
	return info{name, n.Size, n.Dir, n.ID}, nil
}

type info struct {
	name string
	size int64
	dir  bool
	id   int
}

func (i info) Name() string     { return i.name }
func (i info) Size() int64      { return i.size }
func (i info) IsDir() bool      { return i.dir }
func (info) ModTime() time.Time { return time.Time{} }
func (i info) Sys() any         { return vfs.Identity{Inode: uint64(i.id), Links: 1} }

func (i info) Mode() fs.FileMode {
	if i.dir {
		return fs.ModeDir | 0o700
	}
	return 0o600
}
