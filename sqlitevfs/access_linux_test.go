package sqlitevfs_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// nested makes an empty database at outer/inner, with WALDir beside outer.
func nested(t *testing.T, outer, inner, database fs.FileMode) enginetest.Config {
	root := testenv.MemDir(t)
	c := enginetest.Config{Dir: filepath.Join(root, "outer", "inner"), WALDir: filepath.Join(root, "wal")}
	require.NoError(t, errors.Join(
		os.MkdirAll(c.Dir, 0o700), os.Mkdir(c.WALDir, 0o755), os.WriteFile(pathOf(c), nil, 0o600),
		os.Chmod(filepath.Dir(c.Dir), outer), os.Chmod(c.Dir, inner), os.Chmod(pathOf(c), database)))
	return c
}

func statWAL(t *testing.T, c enginetest.Config) (stat unix.Stat_t) {
	require.NoError(t, unix.Stat(pathOf(c)+"-wal", &stat))
	stat.Mode &= 0o777
	return stat
}

func TestTheWALIsNoMoreReadableThanItsDatabase(t *testing.T) {
	for _, row := range []struct{ outer, inner, database, want fs.FileMode }{
		{0o755, 0o755, 0o644, 0o644},
		{0o711, 0o777, 0o666, 0o666},
		{0o755, 0o755, 0o600, 0o600},
		{0o755, 0o700, 0o644, 0o600},
		{0o700, 0o755, 0o644, 0o600},
		{0o750, 0o755, 0o664, 0o660},
		{0o755, 0o744, 0o644, 0o600},
		{0o705, 0o755, 0o644, 0o600},
	} {
		c := nested(t, row.outer, row.inner, row.database)
		conn := connect(t, c)
		assert.EqualValues(t, row.want, statWAL(t, c).Mode, "%+v", row)
		require.NoError(t, conn.Close())

		c.WALDir = ""
		connect(t, c)
		assert.EqualValues(t, row.database, statWAL(t, c).Mode, "beside: %+v", row)
	}
}

func TestAnExistingWALIsNarrowed(t *testing.T) {
	c := nested(t, 0o755, 0o755, 0o644)
	connect(t, c)
	require.NoError(t, os.Chmod(c.Dir, 0o700))
	connect(t, c)
	assert.EqualValues(t, 0o600, statWAL(t, c).Mode)
}

func TestTheWALHasTheGroupThatCanReachItsDatabase(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	const user, fileGroup, dirGroup = 1001, 2001, 2002
	for _, row := range []struct {
		inner, database fs.FileMode
		want            string
	}{
		{0o755, 0o660, "1001:2001 660"},
		{0o770, 0o666, "1001:2002 660"},
		{0o770, 0o660, "1001:2002 600"},
	} {
		c := nested(t, 0o755, row.inner, row.database)
		require.NoError(t, errors.Join(os.Chown(c.Dir, user, dirGroup), os.Chown(pathOf(c), user, fileGroup)))
		connect(t, c)
		stat := statWAL(t, c)
		assert.Equal(t, row.want, fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode))
	}
}

func TestTheWALHasItsDatabasesACLAndNoOther(t *testing.T) {
	const accessACL, defaultACL = "system.posix_acl_access", "system.posix_acl_default"
	// After the version come the owner, user 1001, the group, the mask and others: rights and tag, then an ID.
	acl, err := binary.Append(nil, binary.LittleEndian, []uint32{
		2, 6<<16 | 0x01, 1<<32 - 1, 4<<16 | 0x02, 1001, 0x04, 1<<32 - 1, 4<<16 | 0x10, 1<<32 - 1, 0x20, 1<<32 - 1,
	})
	require.NoError(t, err)
	inheriting, listed := nested(t, 0o755, 0o755, 0o640), nested(t, 0o755, 0o755, 0o600)
	if err := unix.Setxattr(inheriting.WALDir, defaultACL, acl, 0); errors.Is(err, unix.ENOTSUP) {
		t.Skip(err)
	}
	require.NoError(t, unix.Setxattr(pathOf(listed), accessACL, acl, 0))
	got := make([]byte, len(acl))

	connect(t, inheriting)
	_, err = unix.Getxattr(pathOf(inheriting)+"-wal", accessACL, got)
	require.ErrorIs(t, err, unix.ENODATA)

	connect(t, listed)
	_, err = unix.Getxattr(pathOf(listed)+"-wal", accessACL, got)
	require.NoError(t, err)
	assert.Equal(t, acl, got)
}
