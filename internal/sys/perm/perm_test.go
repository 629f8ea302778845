//go:build unix

package perm

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWithheldIsWhatAnyGateWithholds(t *testing.T) {
	file, err := os.Stat(t.TempDir())
	require.NoError(t, err)
	_, own := ownerOf(file)
	cases := []struct {
		gate     Access
		withheld fs.FileMode
	}{
		{Access{group: own, mode: 0o711}, 0},
		{Access{group: own + 1, mode: 0o755}, 0},
		{Access{group: own, mode: 0o750}, 0o007},
		{Access{group: own + 1, mode: 0o750}, 0o077},
		{Access{group: own, mode: 0o705}, 0o077},
		{Access{group: own, mode: 0o744}, 0o077},
	}
	for _, a := range cases {
		for _, b := range cases {
			assert.Equal(t, a.withheld|b.withheld, Withheld(file, []Access{a.gate, b.gate}), "%v, %v", a.gate, b.gate)
		}
	}
}
