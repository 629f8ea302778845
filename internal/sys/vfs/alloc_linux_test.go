//go:build !race

package vfs_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Under the race detector, x/sys itself lets a buffer escape.
func TestIODoesNotAllocate(t *testing.T) {
	f := create(t, t.TempDir())
	many := pieces(100)
	var err error
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		var p [64]byte
		_, err1 := f.WriteAt(p[:], 0)
		_, err2 := f.WriteGather([][]byte{p[:8], p[8:]}, 0)
		_, err3 := f.WriteGather(many, 0)
		_, err4 := f.ReadAt(p[:], 0)
		err = errors.Join(err, err1, err2, err3, err4)
	}))
	assert.NoError(t, err)
}
