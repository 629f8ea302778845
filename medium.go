package pmem

import (
	"fmt"
	"slices"
	"strings"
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
	// MediumForced is ordinary storage that PMEM_IS_PMEM_FORCE=1 has treated as
	// persistent memory. It is not power-safe: writes outlive the process, but
	// nothing sends them to the disk.
	MediumForced
)

var mediumNames = []string{MediumFile: "file", MediumPmem: "pmem", MediumForced: "forced"}

func (m Medium) valid() bool { return m >= 0 && int(m) < len(mediumNames) }

// String returns the medium's name.
func (m Medium) String() string {
	if !m.valid() {
		return fmt.Sprintf("Medium(%d)", int(m))
	}
	return mediumNames[m]
}

// MarshalText returns the medium's name.
func (m Medium) MarshalText() ([]byte, error) {
	if !m.valid() {
		return nil, fmt.Errorf("pmem: unknown medium %d", int(m))
	}
	return []byte(mediumNames[m]), nil
}

// UnmarshalText accepts a medium's name in any letter case.
func (m *Medium) UnmarshalText(text []byte) error {
	i := slices.Index(mediumNames, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("pmem: unknown medium %q (want one of %s)", text, strings.Join(mediumNames, ", "))
	}
	*m = Medium(i)
	return nil
}
