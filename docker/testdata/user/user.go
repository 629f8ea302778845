// Package user stands for someone else's module in docker/test-module.
package user

import (
	"errors"

	"github.com/pmemkit/pmem/wal"
)

// Record appends to a log in dir, which must be on pmem.
func Record(dir, text string) error {
	log, err := wal.Open(dir, &wal.Options{RequirePmem: true})
	if err != nil {
		return err
	}
	_, err = log.Append([]byte(text))
	return errors.Join(err, log.Close())
}
