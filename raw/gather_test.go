package raw_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/libpmem"
	"github.com/pmemkit/pmem/raw"
)

func eachGather(t *testing.T, test func(t *testing.T, gather func([]byte, [][]byte))) {
	t.Run("raw", func(t *testing.T) { test(t, raw.GatherPersist) })
	t.Run("fallback", func(t *testing.T) { test(t, fallback.GatherPersist) })
	if libpmem.Available {
		t.Run("libpmem", func(t *testing.T) { test(t, libpmem.GatherPersist) })
	}
}

func TestGatherCopiesBackToBack(t *testing.T) {
	sizes := []int{64, 128, 0, 1, 63, 300, 7, 4096}
	eachGather(t, func(t *testing.T, gather func([]byte, [][]byte)) {
		var srcs [][]byte
		for count := range 40 {
			for _, off := range []int{0, 1, 63} {
				got := bytes.Repeat([]byte{0xff}, 32<<10)
				want := slices.Clone(got)
				copy(want[off:], bytes.Join(srcs, nil))
				gather(got[off:], srcs)
				require.True(t, bytes.Equal(want, got), "%d pieces at %d", count, off)
			}
			srcs = append(srcs, bytes.Repeat([]byte{byte(count)}, sizes[count%len(sizes)]))
		}
		gather(nil, [][]byte{nil, {}})

		b := []byte("abcdefgh")
		gather(b, [][]byte{b[:2], b[3:6], b[:1]})
		assert.Equal(t, "abdefagh", string(b))
	})
}

func TestGatherIntoTooLittleStoresNothing(t *testing.T) {
	eachGather(t, func(t *testing.T, gather func([]byte, [][]byte)) {
		dst := make([]byte, 8)
		assert.Panics(t, func() { gather(dst[:3], [][]byte{{1, 2}, {3, 4}}) })
		assert.Equal(t, make([]byte, 8), dst)
	})
}

func TestGatherLeavesBuffersOnTheStack(t *testing.T) {
	dst := make([]byte, 1024)
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		var buf [64]byte
		var srcs [16][]byte
		for i := range srcs {
			srcs[i] = buf[:]
		}
		raw.GatherPersist(dst, srcs[:])
	}))

	buf := [3]byte{1, 2, 3}
	var srcs [100][]byte
	for i := range srcs {
		srcs[i] = buf[:]
	}
	raw.GatherPersist(dst, srcs[:])
	assert.Equal(t, bytes.Repeat([]byte{1, 2, 3}, len(srcs)), dst[:300])
}

func TestSimulatorSeesAGatherAsOneBarrier(t *testing.T) {
	eachGather(t, func(t *testing.T, gather func([]byte, [][]byte)) {
		m := crashsim.Boot(crashsim.Empty(), 1)
		defer m.Unmount()
		data, _, err := raw.MapFile(m.Path(crashsim.Pmem, "f"), 4096, raw.FileCreate, 0)
		require.NoError(t, err)
		var ops []crashsim.Op
		m.Intercept(func(c crashsim.Call) crashsim.Outcome {
			ops = append(ops, c.Op)
			return crashsim.Proceed
		})
		srcs := [][]byte{bytes.Repeat([]byte{1}, 100), bytes.Repeat([]byte{2}, 100)}
		gather(data, srcs)
		assert.Equal(t, []crashsim.Op{crashsim.OpFlush, crashsim.OpFence}, ops)
		state := m.Kill()
		for seed := range uint64(20) {
			assert.Equal(t, bytes.Join(srcs, nil), state.PowerLoss(seed).Peek(200, crashsim.Pmem, "f"))
		}
	})
}
