package walfile_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/walfile"
)

func TestMethodNames(t *testing.T) {
	assert.Equal(t, "[fsync fdatasync open_sync open_datasync fsync_direct open_direct msync pmem_drain]",
		fmt.Sprint(walfile.Methods()))
	for _, want := range append(walfile.Methods(), walfile.Auto) {
		got := walfile.Method(-1)
		require.NoError(t, got.Set(" "+strings.ToUpper(strings.ReplaceAll(want.String(), "_", "-"))+"\n"))
		assert.Equal(t, want, got)

		text, err := json.Marshal(want)
		require.NoError(t, err)
		got = -1
		require.NoError(t, json.Unmarshal(text, &got))
		assert.Equal(t, want, got)
	}
}

func TestUnknownMethod(t *testing.T) {
	for _, name := range []string{"", "sync", "3", "\x1b[2J", strings.Repeat("x", 1<<20)} {
		m := walfile.Msync
		err := m.Set(name)
		require.ErrorContains(t, err, "auto, fsync, fdatasync, open_sync, open_datasync, fsync_direct, open_direct, msync, pmem_drain")
		assert.NotContains(t, err.Error(), "\x1b")
		assert.Less(t, len(err.Error()), 300)
		assert.Equal(t, walfile.Msync, m)
	}
	_, err := walfile.Method(9).MarshalText()
	assert.ErrorContains(t, err, "unknown sync method 9")
	assert.Equal(t, "Method(-1)", walfile.Method(-1).String())
}
