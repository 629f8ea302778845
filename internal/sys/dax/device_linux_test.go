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
		dir := fakeSysfs(t, "dax", map[string]string{"size": "526385152", alignFile: "2097152"})
		dev, err := readDevice(dir)
		require.NoError(t, err, alignFile)
		assert.Equal(t, &device{size: 526385152, align: 2 << 20, sysfs: dir}, dev, alignFile)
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

func TestDeepSyncOfADeviceWritesToItsRegion(t *testing.T) {
	deepSync := func(files map[string]string) (flushFile string, err error) {
		dir := fakeSysfs(t, "dax", files)
		m := &mapping{device: &device{size: 4096, align: 4096, sysfs: dir}, writable: true}
		require.NoError(t, m.mmap(sparseFile(t, 4096).Fd(), 100))
		mappings.add(m)
		err = DeepSync(m.data[1:])
		require.NoError(t, Unmap(m.data))
		text, _ := os.ReadFile(dir + "/../deep_flush")
		return string(text), err
	}
	// The attribute ends in a newline, and what is written to it does not.
	for before, after := range map[string]string{"1": "1", "0": "0\n"} {
		got, err := deepSync(map[string]string{"../deep_flush": before})
		require.NoError(t, err)
		assert.Equal(t, after, got)
	}
	got, err := deepSync(nil)
	require.NoError(t, err)
	assert.Empty(t, got)
	_, err = deepSync(map[string]string{"../deep_flush/unreadable": ""})
	assert.ErrorIs(t, err, syscall.EISDIR)
}

func TestAutoFlushNeedsEveryRegion(t *testing.T) {
	const first, second = "region0/persistence_domain", "region1/persistence_domain"
	for name, c := range map[string]struct {
		files map[string]string
		want  bool
		err   error
	}{
		"no regions":       {files: map[string]string{"ndbus0/provider": "e820"}},
		"all":              {files: map[string]string{first: "cpu_cache", second: "cpu_cache", "nmem0/state": "active"}, want: true},
		"one without":      {files: map[string]string{first: "cpu_cache", second: "memory_controller"}},
		"one does not say": {files: map[string]string{first: "cpu_cache", "region1/size": "0"}},
		"unreadable":       {files: map[string]string{first + "/x": ""}, err: syscall.EISDIR},
	} {
		got, err := hasAutoFlush(fakeSysfs(t, "nd", c.files))
		assert.ErrorIs(t, err, c.err, name)
		assert.Equal(t, c.want, got, name)
	}
}
