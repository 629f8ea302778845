package dax

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sparseFile(t *testing.T, size int64) *os.File {
	f, err := os.Create(filepath.Join(t.TempDir(), "data"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	require.NoError(t, f.Truncate(size))
	return f
}

func TestMappingOutlivesItsFile(t *testing.T) {
	f := sparseFile(t, 10000)
	data, _, err := Map(f, 9000, true)
	require.NoError(t, err)
	require.Len(t, data, 9000)
	require.NoError(t, f.Close())
	copy(data[4094:], "hello")
	require.NoError(t, Msync(data[4094:4099]))
	require.NoError(t, Unmap(data))

	f, err = os.Open(f.Name())
	require.NoError(t, err)
	defer f.Close()
	_, _, err = Map(f, 9000, true)
	assert.ErrorIs(t, err, fs.ErrPermission)
	data, _, err = Map(f, 9000, false)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(data[4094:4099]))
	assert.NoError(t, Unmap(data))
}

func TestMapRefusesSizesOutsideTheFile(t *testing.T) {
	f := sparseFile(t, 100)
	for _, size := range []int64{-1, 0, 101, 1 << 62} {
		_, _, err := Map(f, size, true)
		assert.ErrorIs(t, err, syscall.EINVAL, "size %d", size)
		assert.ErrorContains(t, err, f.Name())
	}
}

func TestLargeMappingsAreAligned(t *testing.T) {
	if runtime.GOOS == "windows" || strconv.IntSize < 64 {
		t.Skip("no 1 GiB alignment on this platform")
	}
	f := sparseFile(t, 1<<30+1)
	for size, align := range map[int64]uintptr{2 << 20: 2 << 20, 5<<20 + 1: 2 << 20, 1<<30 + 1: 1 << 30} {
		data, _, err := Map(f, size, true)
		require.NoError(t, err)
		assert.Zero(t, address(data)%align, "size %d", size)
		assert.NoError(t, Unmap(data))
	}
}

func TestRegistryFindsOnlyRangesWithinOneMapping(t *testing.T) {
	memory := make([]byte, 100)
	low, high := &mapping{data: memory[10:40]}, &mapping{data: memory[40:70]}
	var r registry
	r.add(high)
	r.add(low)
	assert.Same(t, low, r.find(memory[10:40]))
	assert.Same(t, low, r.find(memory[39:40]))
	assert.Same(t, high, r.find(memory[40:41]))
	for _, outside := range [][]byte{nil, memory[20:20], memory[9:11], memory[39:41], memory[69:71], memory[70:]} {
		assert.Nil(t, r.find(outside))
	}
	assert.Nil(t, r.remove(memory[10:39]))
	assert.Same(t, low, r.remove(memory[10:40]))
	assert.Nil(t, r.find(memory[10:40]))
}

func TestAtoi(t *testing.T) {
	for text, want := range map[string]int32{
		"": 0, "0": 0, "1": 1, "true": 0, " \t+01x": 1, "-1": -1, "10": 10, "1.9": 1, "0x1": 0, "+": 0, "+-1": 0, "1_0": 1,
	} {
		assert.Equal(t, want, atoi(text), "%q", text)
	}
}
