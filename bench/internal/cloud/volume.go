//go:build linux

// Package cloud models a baseline cloud volume: ext4 on a loop device, whose bytes a FUSE server keeps in memory.
package cloud

import (
	"errors"
	"fmt"
	"os"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

// The keys of Volume.Counts.
const (
	Requests = "requests"
	Read     = "bytes-read"
	Written  = "bytes-written"
)

// Volume is a mounted model.
type Volume struct {
	Dir    string
	server *harness.Worker[request]
}

// Mount makes a volume that goes when the suite ends.
func Mount(r *harness.Run) (*Volume, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the modelled volume needs root, for its mounts and loop device")
	}
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return nil, err
	}
	server, err := servers.Start(r, harness.Process{})
	if err != nil {
		return nil, err
	}
	if _, err := server.Call(request{Dir: dir, Unlimited: true}); err != nil {
		return nil, fmt.Errorf("making the modelled volume: %w", err)
	}
	v := &Volume{Dir: dir, server: server}
	_, err = v.Counts()
	return v, err
}

// Counts returns what has reached the device since the last call of a method.
func (v *Volume) Counts() (harness.Sample, error) { return v.server.Call(request{}) }

// Unlimited lifts the delays while prepare runs.
func (v *Volume) Unlimited(prepare func() error) error {
	if _, err := v.server.Call(request{Unlimited: true}); err != nil {
		return err
	}
	failure := prepare()
	_, err := v.Counts()
	return errors.Join(failure, err)
}
