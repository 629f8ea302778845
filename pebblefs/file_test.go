package pebblefs

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

type stalling struct {
	vfs.File
	resume chan struct{}
}

func (f stalling) Write(p []byte) (int, error) {
	select {
	case <-f.resume:
	case <-time.After(time.Minute):
	}
	return len(p), nil
}

func TestAWALOnPmemIsTimed(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	o := &pebble.Options{}
	o.EnsureDefaults()
	f, err := wrapFor(o, vfs.Default, nil).Create(filepath.Join(testenv.MemDir(t), "000001.log"), walCategory)
	require.NoError(t, err)
	defer f.Close()
	require.Equal(t, vfs.InvalidFd, f.Fd())
	require.IsNotType(t, &file{}, f)
}

func TestAStalledWriteIsReported(t *testing.T) {
	t.Parallel()
	inner, err := vfs.NewMem().Create("000001.log", walCategory)
	require.NoError(t, err)
	resume, reports := make(chan struct{}, 100), make(chan vfs.DiskSlowInfo, 100)
	f, err := timed(stalling{inner, resume}, "000001.log", func(info vfs.DiskSlowInfo) {
		reports <- info
		resume <- struct{}{}
	})
	require.NoError(t, err)
	_, err = f.Write([]byte("late"))
	require.NoError(t, err)
	require.NoError(t, f.Close())
	require.NotEmpty(t, reports)
	require.Equal(t, "000001.log", (<-reports).Path)
}
