//go:build linux

package volume

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

func (c *contender) startReader() (stop func() error) {
	if c.reader == nil {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- c.reader(ctx, c) }()
	return func() error {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
}

// follow starts at the front of the log.
func follow(ctx context.Context, c *contender) error {
	first, _ := c.log.Bounds()
	for _, err := range c.log.Follow(ctx, first) {
		if err != nil {
			return err
		}
	}
	return nil
}

// backUp copies the log to the local disk, again and again.
func backUp(ctx context.Context, c *contender) error {
	dir, err := os.MkdirTemp(c.run.Disk, "pmemkit-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // The backup's error says more.
	target := filepath.Join(dir, "copy")
	for {
		if err := errors.Join(c.log.Backup(ctx, target, nil), os.RemoveAll(target)); err != nil {
			return err
		}
	}
}
