//go:build !unix && !windows

package dax

import "errors"

const syncNeedsFile = false

func (m *mapping) mmap(uintptr, int) error { return errors.ErrUnsupported }

func (m *mapping) munmap() error { return errors.ErrUnsupported }

func msync([]byte) error { return errors.ErrUnsupported }
