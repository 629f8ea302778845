package crashsim

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/raw"
)

func bootEmpty(t *testing.T) *Machine {
	m := Boot(Empty(), 1)
	t.Cleanup(m.Unmount)
	return m
}

func mapNew(t *testing.T, m *Machine, volume, name string) []byte {
	data, isPmem, err := raw.MapFile(m.Path(volume, name), pageSize, raw.FileCreate, 0)
	require.NoError(t, err)
	require.Equal(t, volume == Pmem, isPmem)
	require.Equal(t, isPmem, raw.IsPmem(data[5:9]))
	return data
}

// survivors lists the values that power loss can leave in a file's byte at off.
func survivors(m *Machine, off int, path ...string) []byte {
	state, seen := m.Kill(), map[byte]bool{}
	for seed := range uint64(40) {
		seen[state.PowerLoss(seed).Peek(off+1, path...)[off]] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func recordOps(m *Machine) *[]Op {
	var ops []Op
	m.Intercept(func(c Call) Outcome {
		ops = append(ops, c.Op)
		return Proceed
	})
	return &ops
}

func TestEachRawCallIsSeenOnce(t *testing.T) {
	ones := bytes.Repeat([]byte{1}, lineSize)
	flushes, persists := []Op{OpFlush}, []Op{OpFlush, OpFence}
	type call struct {
		do   func(b []byte)
		want []Op
	}
	calls := map[string]call{
		"Flush":            {func(b []byte) { copy(b, ones); raw.Flush(b) }, flushes},
		"DeepFlush":        {func(b []byte) { copy(b, ones); raw.DeepFlush(b) }, flushes},
		"Drain":            {func(b []byte) { copy(b, ones); raw.Drain() }, []Op{OpFence}},
		"Persist":          {func(b []byte) { copy(b, ones); raw.Persist(b) }, persists},
		"fallback.Persist": {func(b []byte) { copy(b, ones); fallback.Persist(b) }, persists},
		"MemcpyNodrain":    {func(b []byte) { raw.MemcpyNodrain(b, ones) }, flushes},
		"MemcpyPersist":    {func(b []byte) { raw.MemcpyPersist(b, ones) }, persists},
		"MemmoveNodrain":   {func(b []byte) { raw.MemmoveNodrain(b, ones) }, flushes},
		"MemmovePersist":   {func(b []byte) { raw.MemmovePersist(b, ones) }, persists},
		"overlapping":      {func(b []byte) { b[1] = 1; raw.MemmovePersist(b, b[1:]) }, persists},
		"onto itself":      {func(b []byte) { copy(b, ones); raw.MemmovePersist(b, b) }, []Op{OpFence}},
		"MemsetNodrain":    {func(b []byte) { raw.MemsetNodrain(b, 1) }, flushes},
		"MemsetPersist":    {func(b []byte) { raw.MemsetPersist(b, 1) }, persists},
	}
	for _, hint := range []raw.MemFlags{0, raw.MemNontemporal, raw.MemTemporal, raw.MemWC, raw.MemWB} {
		for flags, want := range map[raw.MemFlags][]Op{hint: persists, hint | raw.MemNodrain: flushes, hint | raw.MemNoflush: nil} {
			calls[fmt.Sprint("Memcpy ", flags)] = call{func(b []byte) { raw.Memcpy(b, ones, flags) }, want}
			calls[fmt.Sprint("Memmove ", flags)] = call{func(b []byte) { raw.Memmove(b, ones, flags) }, want}
			calls[fmt.Sprint("Memset ", flags)] = call{func(b []byte) { raw.Memset(b, 1, flags) }, want}
		}
	}
	for name, c := range calls {
		for _, volume := range []string{Pmem, Disk} {
			t.Run(name+" on "+volume, func(t *testing.T) {
				m := bootEmpty(t)
				data := mapNew(t, m, volume, "f")
				ops := recordOps(m)
				data[2*lineSize] = 1
				c.do(data[lineSize : 2*lineSize])
				assert.Equal(t, c.want, *ops)
				assert.Equal(t, volume == Pmem && len(c.want) == 2, len(survivors(m, lineSize, volume, "f")) == 1)
				raw.Drain()
				assert.Equal(t, volume == Pmem && slices.Contains(c.want, OpFlush), len(survivors(m, lineSize, volume, "f")) == 1)
				assert.Equal(t, []byte{0, 1}, survivors(m, 2*lineSize, volume, "f"), "the next line")
			})
		}
	}
}

func TestCallsThatSync(t *testing.T) {
	for name, c := range map[string]struct {
		call   func([]byte) error
		onPmem []byte
	}{"Msync": {raw.Msync, []byte{1}}, "DeepPersist": {raw.DeepPersist, []byte{1}}, "DeepDrain": {raw.DeepDrain, []byte{0, 1}}} {
		m := bootEmpty(t)
		for volume, want := range map[string][]byte{Pmem: c.onPmem, Disk: {1}} {
			data := mapNew(t, m, volume, "f")
			data[70] = 1
			require.NoError(t, c.call(data[70:71]))
			assert.Equal(t, want, survivors(m, 70, volume, "f"), "%s on %s", name, volume)
		}
		data := mapNew(t, m, Disk, "f")
		m.Intercept(func(Call) Outcome { return FailIO })
		var failure *raw.Error
		require.ErrorAs(t, c.call(data), &failure)
		assert.Equal(t, syscall.EIO, failure.Errno)
	}
}

func TestFenceCoversItsGoroutineInEveryMapping(t *testing.T) {
	m, bystander := bootEmpty(t), bootEmpty(t)
	unrelated := recordOps(bystander)
	a, b := mapNew(t, m, Pmem, "a"), mapNew(t, m, Pmem, "b")
	region, err := pmem.Map(m.Path(Pmem, "region"), &pmem.Options{Size: pageSize})
	require.NoError(t, err)
	for i, fence := range []func(){
		raw.Drain,
		func() { raw.Persist(b[:1]) },
		func() { raw.Persist(make([]byte, 1)) },
		func() { assert.NoError(t, region.StoreUint64(512, 1)) },
	} {
		old, value := byte(i), byte(i+1)
		raw.MemsetNodrain(a[:1], value)
		raw.MemsetNodrain(region.Bytes()[:1], value)
		var other sync.WaitGroup
		other.Go(fence)
		other.Wait()
		assert.Equal(t, []byte{old, value}, survivors(m, 0, Pmem, "a"))
		assert.Equal(t, []byte{old, value}, survivors(m, 0, Pmem, "region"))
		fence()
		assert.Equal(t, []byte{value}, survivors(m, 0, Pmem, "a"))
		assert.Equal(t, []byte{value}, survivors(m, 0, Pmem, "region"))
	}
	assert.Empty(t, *unrelated)
}

func TestRegionIsSeenOnce(t *testing.T) {
	m := bootEmpty(t)
	region, err := pmem.Map(m.Path(Pmem, "f"), &pmem.Options{Size: pageSize})
	require.NoError(t, err)
	ops := recordOps(m)
	_, err = region.WriteAt([]byte("a"), 0)
	require.NoError(t, err)
	_, err = region.WriteGather([][]byte{{1}}, 0)
	require.NoError(t, err)
	require.NoError(t, region.Persist(0, 1))
	assert.Equal(t, slices.Repeat([]Op{OpFlush, OpFence}, 3), *ops)
	assert.ErrorIs(t, raw.Unmap(region.Bytes()), syscall.EINVAL)
	assert.NoError(t, region.Close())
}

func TestMapFileRefusals(t *testing.T) {
	m := bootEmpty(t)
	data := mapNew(t, m, Pmem, "f")
	m.SetFree(Pmem, 0)
	for _, c := range []struct {
		name  string
		size  int64
		flags raw.MapFlags
		want  syscall.Errno
	}{
		{"new", 0, 0, syscall.ENOENT},
		{"no/new", 1, raw.FileCreate, syscall.ENOENT},
		{"new", 0, raw.FileCreate, syscall.EINVAL},
		{"new", 1, raw.FileCreate, syscall.ENOSPC},
		{"new", maxMapFile + 1, raw.FileCreate | raw.FileSparse, syscall.EFBIG},
		{"f", 1, 0, syscall.EINVAL},
		{"f", 0, 1 << 10, syscall.EINVAL},
		{"f", 1, raw.FileCreate | raw.FileExcl, syscall.EEXIST},
		{"f", 1, raw.FileCreate | raw.FileTmpfile, syscall.ENOTDIR},
		{"", 0, 0, syscall.EISDIR},
	} {
		_, _, err := raw.MapFile(m.Path(Pmem, c.name), c.size, c.flags, 0)
		var failure *raw.Error
		require.ErrorAs(t, err, &failure, c)
		assert.Equal(t, c.want, failure.Errno, c)
	}
	names, err := m.ReadDir(m.Path(Pmem))
	require.NoError(t, err)
	assert.Equal(t, []string{"f"}, names)
	assert.ErrorIs(t, raw.Unmap(data[:8]), syscall.EINVAL)
	assert.NoError(t, raw.Unmap(data))
	assert.ErrorIs(t, raw.Unmap(data), syscall.EINVAL)
}

func TestMapFileMakesNameAndSizeDurable(t *testing.T) {
	m := bootEmpty(t)
	for _, size := range []int{2 * pageSize, 100, 3 * pageSize} {
		data, _, err := raw.MapFile(m.Path(Pmem, "f"), int64(size), raw.FileCreate, 0)
		require.NoError(t, err)
		want := bytes.Clone(data)
		for seed := range uint64(20) {
			after := Boot(m.Kill().PowerLoss(seed), 0)
			got, _, err := raw.MapFile(after.Path(Pmem, "f"), 0, 0, 0)
			after.Unmount()
			require.NoError(t, err)
			require.Len(t, got, size)
			require.True(t, bytes.Equal(want, got))
		}
		raw.MemsetPersist(data, 1)
		require.NoError(t, raw.Unmap(data))
	}
}

func TestTmpfileHasNoName(t *testing.T) {
	m := bootEmpty(t)
	data, isPmem, err := raw.MapFile(m.Path(Pmem), 100, raw.FileCreate|raw.FileTmpfile, 0)
	require.NoError(t, err)
	assert.True(t, isPmem)
	raw.MemsetPersist(data, 1)
	assert.Equal(t, Empty().Hash(""), m.Kill().Hash(""))
	assert.NoError(t, raw.Unmap(data))
}
