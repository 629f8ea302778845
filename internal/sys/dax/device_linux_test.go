package dax

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakeSysfs lays out a device's directory, and returns a link to it as
// /sys/dev/char has.
func fakeSysfs(t *testing.T, subsystem string, files map[string]string) string {
	root := t.TempDir()
	dir := filepath.Join(root, "region", "dax0.0")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, os.Symlink("../../bus/"+subsystem, filepath.Join(dir, "subsystem")))
	for name, text := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
	link := filepath.Join(root, "252:0")
	require.NoError(t, os.Symlink(dir, link))
	return link
}

func TestReadDevice(t *testing.T) {
	for _, alignFile := range []string{"align", "../dax_region/align", "device/align"} {
		dev, err := readDevice(fakeSysfs(t, "dax", map[string]string{"size": "526385152", alignFile: "2097152"}))
		require.NoError(t, err, alignFile)
		assert.Equal(t, &device{size: 526385152, align: 2 << 20}, dev, alignFile)
	}

	for _, dir := range []string{fakeSysfs(t, "mem", nil), filepath.Join(t.TempDir(), "absent")} {
		dev, err := readDevice(dir)
		assert.NoError(t, err)
		assert.Nil(t, dev)
	}

	_, err := readDevice(fakeSysfs(t, "dax", map[string]string{"size": "4096"}))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = readDevice(fakeSysfs(t, "dax", map[string]string{"size": "-1", "align": "4096"}))
	assert.ErrorContains(t, err, "size")
	_, err = readDevice(fakeSysfs(t, "dax", map[string]string{"size": "4096", "align": "3"}))
	assert.ErrorIs(t, err, syscall.EINVAL)
}

func TestDeviceIsMappedInWholeUnits(t *testing.T) {
	const unit = 4 << 20
	f := sparseFile(t, unit)
	m := &mapping{device: &device{size: unit, align: unit}, writable: true}
	require.NoError(t, m.mmap(f.Fd(), 100))
	mappings.add(m)
	assert.Len(t, m.data, 100)
	assert.EqualValues(t, unit, m.mappedLength(100))
	assert.Zero(t, address(m.data)%unit)
	assert.True(t, IsPmem(m.data[1:]))
	assert.NoError(t, Msync(m.data[1:]))
	assert.NoError(t, Unmap(m.data))
	assert.False(t, IsPmem(m.data))
}

func TestOtherDevicesAreRefused(t *testing.T) {
	f, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer f.Close()
	fi, err := f.Stat()
	require.NoError(t, err)
	_, isDevDax, err := DeviceSize(fi)
	require.NoError(t, err)
	assert.False(t, isDevDax)
	_, _, err = Map(f, 4096, false)
	assert.ErrorContains(t, err, "neither a regular file nor device DAX")
}
