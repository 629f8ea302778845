package pmem

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/mapping"
)

// Medium says what lies under a mapping, and so how writes to it become durable.
// As text it is "file", "pmem" or "forced".
type Medium int

const (
	// MediumFile is ordinary storage, made durable by msync.
	MediumFile Medium = iota
	// MediumPmem is persistent memory, a DAX file or device, made durable by
	// flushing the CPU's caches.
	MediumPmem
	// MediumForced is treated as persistent memory, and never counts as power-safe. It is ordinary storage
	// under PMEM_IS_PMEM_FORCE=1, where on a disk msync follows each fence; DAX on volatile memory;
	// or pmem without eADR whose flushes libpmem skips under PMEM_NO_FLUSH=1.
	MediumForced
)

// String returns the medium's name.
func (m Medium) String() string { return mapping.Medium(m).String() }

// MarshalText returns the medium's name.
func (m Medium) MarshalText() ([]byte, error) {
	if !mapping.Medium(m).Valid() {
		return nil, fmt.Errorf("pmem: unknown medium %d", int(m))
	}
	return []byte(m.String()), nil
}

// UnmarshalText accepts a medium's name in any letter case.
func (m *Medium) UnmarshalText(text []byte) error {
	i := slices.Index(mapping.MediumNames, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("pmem: unknown medium %q (want one of %s)", text, strings.Join(mapping.MediumNames, ", "))
	}
	*m = Medium(i)
	return nil
}
