//go:build !amd64

package cacheline

import (
	"slices"
	"testing"
)

// levels has each instruction of this CPU at least once.
func levels() []level {
	return slices.Compact([]level{active, {}})
}

func atEachFrameLevel(t *testing.T, test func(t *testing.T)) { t.Run("go", test) }
