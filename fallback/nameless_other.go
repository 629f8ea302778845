//go:build !windows

package fallback

import (
	"errors"
	"os"
)

// openNameless creates a file in dir that vanishes with its last mapping.
func openNameless(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "pmem.")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
