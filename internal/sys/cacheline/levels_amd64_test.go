package cacheline

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/cpu"
)

func chooseWith(env ...string) level {
	return choose(func(name string) string {
		for _, setting := range env {
			if value, ok := strings.CutPrefix(setting, name+"="); ok {
				return value
			}
		}
		return ""
	})
}

// levels has each instruction of this CPU at least once.
func levels() []level {
	return slices.Compact([]level{
		chooseWith(),
		chooseWith("PMEM_AVX512F=0", "PMEM_NO_CLWB=1"),
		chooseWith("PMEM_AVX512F=0", "PMEM_NO_CLWB=1", "PMEM_AVX=0", "PMEM_NO_CLFLUSHOPT=1"),
	})
}

func TestSwitchesOnlyLowerTheLevel(t *testing.T) {
	best := chooseWith()
	hasCLFLUSHOPT, hasCLWB := flushFeatures()
	assert.Equal(t, cpu.X86.HasAVX512F, best.store == storeAVX512)
	assert.Equal(t, hasCLWB, best.flush == flushCLWB)
	assert.Equal(t, best, chooseWith("PMEM_AVX512F=1", "PMEM_AVX=1", "PMEM_NO_CLWB=0", "PMEM_NO_CLFLUSHOPT=0"))

	var middle level
	if cpu.X86.HasAVX2 {
		middle.store = storeAVX2
	}
	if hasCLFLUSHOPT {
		middle.flush = flushCLFLUSHOPT
	}
	assert.Equal(t, middle, chooseWith("PMEM_AVX512F=0", "PMEM_NO_CLWB=1"))
	assert.Equal(t, level{storeSSE2, flushCLFLUSH}, chooseWith("PMEM_AVX512F=0", "PMEM_NO_CLWB=1", "PMEM_AVX=0", "PMEM_NO_CLFLUSHOPT=1"))
}

// atEachFrameLevel runs test with every way to store a frame that this CPU allows.
func atEachFrameLevel(t *testing.T, test func(t *testing.T)) {
	defer func(fused, folded bool) { fuses, folds = fused, folded }(fuses, folds)
	if folds {
		t.Run("vpclmulqdq", test)
	}
	if folds = false; fuses {
		atEachLevel(t, test)
	}
	fuses = false
	t.Run("go", test)
}
