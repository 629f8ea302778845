//go:build !amd64

package cacheline

import "slices"

// levels has each instruction of this CPU at least once.
func levels() []level {
	return slices.Compact([]level{active, {}})
}
