//go:build linux

package workloads

import (
	"slices"

	"golang.org/x/sys/cpu"
)

// level is an older x86 CPU, as the features that this one must hide to pass for it.
type level struct {
	name string
	off  []string
}

// maskedLevels lists the levels below this CPU's own. The runtime and x/sys/cpu name some features
// differently, and each warns of the other's names.
func maskedLevels() (levels []level) {
	var off []string
	add := func(name string, below bool, features ...string) {
		if off = slices.Concat(off, features); below {
			levels = append(levels, level{name, off})
		}
	}
	add("avx512", cpu.X86.HasAVX512VPCLMULQDQ, "vpclmulqdq", "avx512vpclmulqdq", "avx512vbmi", "avx512vbmi2")
	add("avx2", cpu.X86.HasAVX512F, "avx512", "avx512f", "avx512bw", "avx512dq", "avx512vl")
	add("sse4.2", cpu.X86.HasAVX2, "avx", "avx2", "bmi2")
	add("sse2", cpu.X86.HasSSE42, "sse42", "pclmulqdq")
	return levels
}
