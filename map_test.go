package pmem_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
)

func TestMapGrowsAndNeverShrinks(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		r := mustMap(t, path, &pmem.Options{Size: 5000, Excl: true})
		assert.Equal(t, expectedMedium(), r.Medium())
		require.NoError(t, errorOf(r.WriteAt([]byte("end"), 4997)))
		require.NoError(t, r.Close())
		info, err := os.Stat(path)
		require.NoError(t, err)
		if runtime.GOOS != "windows" {
			assert.Equal(t, fs.FileMode(0o600), info.Mode())
		}

		want := append(make([]byte, 4997), "end"...)
		for _, opts := range []*pmem.Options{nil, {Size: 10}, {Size: 5000}, {Size: 10, ReadOnly: true}} {
			r := mustMap(t, path, opts)
			assert.Equal(t, int64(5000), r.Size())
			assert.Equal(t, want, r.Bytes())
			require.NoError(t, r.Close())
		}
		r = mustMap(t, path, &pmem.Options{Size: 9000})
		assert.Equal(t, append(want, make([]byte, 4000)...), r.Bytes())
	})
}

func TestRequirePmemRefusesAndChangesNothing(t *testing.T) {
	onEachMedium(t, func(t *testing.T, path string) {
		opts := &pmem.Options{Size: 4096, RequirePmem: true}
		_, err := pmem.Map(path, opts)
		assert.ErrorIs(t, err, pmem.ErrNotPmem)
		assert.ErrorContains(t, err, path)
		if expectedMedium() == pmem.MediumForced {
			assert.ErrorContains(t, err, "not power-safe")
		}
		assert.NoFileExists(t, path)

		require.NoError(t, os.WriteFile(path, []byte("kept"), 0o600))
		_, err = pmem.Map(path, opts)
		assert.ErrorIs(t, err, pmem.ErrNotPmem)
		assert.Equal(t, "kept", string(contents(t, path)))

		assert.Equal(t, pmem.MediumPmem, mustMap(t, (&fakeFS{isPmem: true}).mount(t), opts).Medium())
	})
}

func TestMapRejectsBadInput(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("short", []byte("kept"), 0o600))
	require.NoError(t, os.WriteFile("empty", nil, 0o600))
	require.NoError(t, os.Mkdir("directory", 0o700))
	tooBig := syscall.ENOSPC
	if math.MaxInt == math.MaxInt32 {
		tooBig = syscall.EFBIG
	}
	for _, c := range []struct {
		path string
		opts pmem.Options
		want error
	}{
		{"absent", pmem.Options{}, fs.ErrNotExist},
		{"absent", pmem.Options{Size: 1, ReadOnly: true}, fs.ErrNotExist},
		{"absent", pmem.Options{Size: -1}, fs.ErrInvalid},
		{"absent", pmem.Options{Excl: true}, fs.ErrInvalid},
		{"absent", pmem.Options{Size: math.MaxInt64}, syscall.EFBIG},
		{"absent", pmem.Options{Size: 1 << 60}, tooBig},
		{filepath.Join("absent", "file"), pmem.Options{Size: 1}, fs.ErrNotExist},
		{"short", pmem.Options{Size: 1 << 60}, tooBig},
		{"short", pmem.Options{Size: 1, Excl: true}, fs.ErrExist},
		{"short", pmem.Options{Size: 5, ReadOnly: true}, fs.ErrInvalid},
		{"empty", pmem.Options{}, fs.ErrInvalid},
		{"directory", pmem.Options{Size: 1}, syscall.EISDIR},
		{"directory", pmem.Options{ReadOnly: true}, syscall.EISDIR},
	} {
		_, err := pmem.Map(c.path, &c.opts)
		assert.ErrorIs(t, err, c.want, "%+v", c)
		assert.ErrorContains(t, err, c.path)
		assert.NoFileExists(t, "absent")
		assert.Equal(t, "kept", string(contents(t, "short")))
	}
}

func TestMapWritesZerosWhereFallocateIsRefused(t *testing.T) {
	fsys := &fakeFS{refuse: map[string]error{"fallocate": errors.ErrUnsupported}}
	path := fsys.mount(t)
	require.NoError(t, os.WriteFile(path, []byte("kept"), 0o600))
	mustMap(t, path, &pmem.Options{Size: 4 + 2<<20 + 9})
	assert.Equal(t, append([]byte("kept"), make([]byte, 2<<20+9)...), contents(t, path))
	assert.Equal(t, []string{"fallocate", "pwrite", "pwrite", "fsync", "syncdir"}, fsys.events)
}

func TestFailedMapLeavesNothingBehind(t *testing.T) {
	for _, call := range []string{"fallocate", "pwrite", "fsync", "syncdir", "mmap"} {
		refuse := map[string]error{"fallocate": errors.ErrUnsupported}
		refuse[call] = syscall.ENOSPC
		path := (&fakeFS{refuse: refuse}).mount(t)
		_, err := pmem.Map(path, &pmem.Options{Size: 4096})
		assert.ErrorIs(t, err, syscall.ENOSPC, call)
		assert.NoFileExists(t, path, call)

		require.NoError(t, os.WriteFile(path, []byte("kept"), 0o600))
		_, err = pmem.Map(path, &pmem.Options{Size: 4096})
		assert.ErrorIs(t, err, syscall.ENOSPC, call)
		assert.Equal(t, "kept", string(contents(t, path)), call)
	}
}

func TestRacingMapsShareOneFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "region")
	var wg sync.WaitGroup
	for i := range int64(4) {
		wg.Go(func() {
			r, err := pmem.Map(path, &pmem.Options{Size: regionSize})
			if assert.NoError(t, err) {
				assert.NoError(t, errors.Join(errorOf(r.WriteAt([]byte{1}, i)), r.Close()))
			}
		})
	}
	wg.Wait()
	assert.Equal(t, []byte{1, 1, 1, 1, 0}, contents(t, path)[:5])
}

func TestMediumAsText(t *testing.T) {
	media := []pmem.Medium{pmem.MediumFile, pmem.MediumPmem, pmem.MediumForced}
	text, err := json.Marshal(media)
	require.NoError(t, err)
	assert.JSONEq(t, `["file","pmem","forced"]`, string(text))
	var back []pmem.Medium
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, media, back)
	assert.ErrorContains(t, back[0].UnmarshalText([]byte("tape")), `"tape"`)
	assert.Equal(t, "Medium(7)", pmem.Medium(7).String())
}
