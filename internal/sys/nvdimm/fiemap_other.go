//go:build !linux

package nvdimm

import (
	"errors"
	"os"
)

func fileExtents(*os.File) ([]extent, error) { return nil, errors.ErrUnsupported }
