//go:build unix

package vfs

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// access says who may use a file.
type access struct {
	user, group int
	mode        fs.FileMode
}

func accessOf(info fs.FileInfo) access {
	stat := info.Sys().(*syscall.Stat_t)
	return access{int(stat.Uid), int(stat.Gid), info.Mode().Perm()}
}

func (a access) String() string { return fmt.Sprintf("%d:%d with mode %04o", a.user, a.group, a.mode) }

// forGroup returns a's mode for a file of the given group. Another group gets no more than everyone does.
func (a access) forGroup(group int) fs.FileMode {
	if group == a.group {
		return a.mode
	}
	return a.mode &^ (0o070 &^ (a.mode << 3))
}

// admits reports whether the owner of other, who is taken to be in its group, can read and write a.
func (a access) admits(other access) bool {
	byGroup := a.group == other.group && a.mode&0o060 == 0o060
	return other.user == 0 || other.user == a.user || byGroup || a.mode&0o006 == 0o006
}

// wanted returns the access of new files, and whether they are to be changed at all.
func (d *Dir) wanted() (want access, exact, changes bool) {
	info, exact := d.pattern()
	if info == nil {
		return want, false, false
	}
	want = accessOf(info)
	want.mode |= 0o600
	return want, exact, exact || os.Geteuid() == 0 && want.user != 0
}

// give makes a new file or directory as like d's model as it can, and fails if that locks out any of the model's users.
// It goes by the result of each call, since some file systems have no owners or modes.
func (d *Dir) give(file *os.File) error {
	want, exact, changes := d.wanted()
	if !changes {
		return nil
	}
	// The group comes first, so that the mode never applies to another. The owner comes last, as only it may chmod.
	_ = file.Chown(-1, want.group)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if mode := want.forGroup(accessOf(info).group); exact && info.IsDir() {
		_ = file.Chmod(DirMode(mode) | info.Mode()&fs.ModeSetgid)
	} else if exact {
		_ = file.Chmod(mode)
	}
	_ = file.Chown(want.user, -1)
	if info, err = file.Stat(); err != nil {
		return err
	}
	got := accessOf(info)
	switch {
	case !got.admits(want):
		return fmt.Errorf("%w: new files would be %v, and so lock out user %d; run as that user",
			fs.ErrPermission, got, want.user)
	case exact && want.forGroup(got.group) != want.mode:
		return fmt.Errorf("%w: new files would be %v, and so lock out group %d; run as a member of it, or give a mode",
			fs.ErrPermission, got, want.group)
	}
	return nil
}

// CheckAccess fails with fs.ErrPermission if new files of the given mode would lock out the users of the one that they
// imitate. Making a file does not fail for that, so that a change of owner cannot stop a running program.
func (d *Dir) CheckAccess(mode fs.FileMode) error {
	want, _, changes := d.wanted()
	if !changes || want.user == os.Geteuid() && want.group == os.Getegid() {
		return nil
	}
	// Capabilities, user namespaces and the file system all have a say, so only a trial tells.
	trial, path := osFS{dir: d.file}, d.Join(".trial-"+rand.Text())
	file, err := trial.openFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil //nolint:nilerr // whoever needs a new file reports why there can be none
	}
	defer file.Close() //nolint:errcheck // empty
	_ = trial.Remove(path)
	return d.give(file)
}

// AdoptVacant is AdoptDir for an empty directory that someone else has made, such as the root of a volume. It keeps its
// mode, and changes its owner only if that is root and the files' owner could not write to it.
func (d *Dir) AdoptVacant(other *Dir, mode fs.FileMode) error {
	if other.file == nil {
		return nil
	}
	other.model = d.model
	want, _, changes := d.wanted()
	if !changes || os.Geteuid() != 0 {
		return nil
	}
	if err := other.CheckAccess(mode); err != nil {
		return err
	}
	info, err := other.file.Stat()
	if err != nil {
		return err
	}
	if got := accessOf(info); got.user != 0 || got.admits(want) {
		return nil
	}
	return other.file.Chown(want.user, -1)
}

// Narrow leaves a file outside the directory open to no more users than the files inside, whose mode is the given one
// unless they imitate another exactly. It fails with fs.ErrPermission if it cannot. It never changes a device.
func (d *Dir) Narrow(f *File, mode fs.FileMode) error {
	file := Native(f.handle)
	pattern, exact := d.pattern()
	if file == nil || pattern == nil {
		return nil
	}
	allowed := accessOf(pattern)
	if !exact {
		allowed.mode |= mode
	}
	allowed.mode |= 0o711 // its owner can do anything, and running it gives nothing away
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && accessOf(info).exceeds(allowed) {
		info, err = narrow(file, accessOf(info), allowed)
	}
	if err != nil {
		return err
	}
	if got := accessOf(info); got.exceeds(allowed) {
		return fmt.Errorf("%w: it is %v, and so open to users whom %s is not, which is %v; chown or chmod it",
			fs.ErrPermission, got, d.model.path, accessOf(pattern))
	}
	return nil
}

// exceeds reports whether a lets in anyone whom allowed does not, other than root and the caller.
func (a access) exceeds(allowed access) bool {
	stranger := a.user != allowed.user && a.user != 0 && a.user != os.Geteuid()
	return stranger && !allowed.admits(a) || a.mode&^allowed.forGroup(a.group) != 0
}

// narrow takes from a file what exceeds allowed, as far as it can, and describes the result. It gives nobody anything,
// since a link could make the file any other.
func narrow(file *os.File, got, allowed access) (fs.FileInfo, error) {
	// The allowed group keeps what it had as part of everyone.
	if got.group != allowed.group && file.Chmod(got.forGroup(allowed.group)) == nil {
		got.mode = got.forGroup(allowed.group)
		if file.Chown(-1, allowed.group) == nil {
			got.group = allowed.group
		}
	}
	_ = file.Chmod(got.mode & allowed.forGroup(got.group))
	return file.Stat()
}
