package dax

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// Forced reports whether PMEM_IS_PMEM_FORCE overrides detection, and with what
// answer. Like libpmem, it reads the variable once.
func Forced() (value, set bool) {
	return forced()
}

var forced = sync.OnceValues(func() (value, set bool) {
	text, ok := os.LookupEnv("PMEM_IS_PMEM_FORCE")
	if !ok {
		return false, false
	}
	n := atoi(text)
	return n == 1, n == 0 || n == 1
})

// atoi is C's: it reads what leading number there is, so "true" and "" are 0.
func atoi(s string) int32 {
	s = strings.TrimLeft(s, " \t\n\v\f\r")
	end := 0
	if strings.HasPrefix(s, "+") || strings.HasPrefix(s, "-") {
		end++
	}
	for end < len(s) && '0' <= s[end] && s[end] <= '9' {
		end++
	}
	// On failure ParseInt gives what strtol does: 0, or the nearest limit.
	n, _ := strconv.ParseInt(s[:end], 10, strconv.IntSize)
	return int32(n)
}
