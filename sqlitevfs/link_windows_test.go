package sqlitevfs_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/sqlitevfs"
)

func TestWALDirIsRefusedOnWindows(t *testing.T) {
	err := sqlitevfs.Register(t.Name(), &sqlitevfs.Options{WALDir: t.TempDir()})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
