package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestCopyFile(t *testing.T) {
	for _, force := range []string{"0", "1"} {
		t.Run("force_"+force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			dir := t.TempDir()
			src, dst := filepath.Join(dir, "src"), filepath.Join(dir, "dst")
			want := bytes.Repeat([]byte("seven b"), 20000)
			require.NoError(t, os.WriteFile(src, want, 0o600))

			size, isPmem, err := copyFile(dst, src)
			require.NoError(t, err)
			assert.EqualValues(t, len(want), size)
			assert.Equal(t, force == "1", isPmem)

			_, _, err = copyFile(dst, src)
			assert.ErrorIs(t, err, fs.ErrExist)
			got, err := os.ReadFile(dst)
			require.NoError(t, err)
			assert.Equal(t, want, got)

			_, _, err = copyFile(filepath.Join(dir, "other"), dir)
			assert.ErrorContains(t, err, "regular file")
		})
	}
}
