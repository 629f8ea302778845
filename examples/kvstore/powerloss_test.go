package main

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"testing"

	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/wal"
)

// Snapshots are written through package os, which pmemtest cannot see. So this store takes
// none, and only its log is on the simulated device.
func TestPowerLoss(t *testing.T) {
	changes := []change{
		{opSet, "a", "1"}, {opSet, "b", "2"}, {opSet, "a", "3"}, {opDelete, "b", ""}, {opSet, "c", "4"}, {opDelete, "a", ""},
	}
	after := []map[string]string{
		{}, {"a": "1"}, {"a": "1", "b": "2"}, {"a": "3", "b": "2"}, {"a": "3"}, {"a": "3", "c": "4"}, {"c": "4"},
	}
	noSnapshot := filepath.Join(t.TempDir(), "snapshot")
	for name, path := range map[string]func(*pmemtest.Machine, string) string{
		"pmem": (*pmemtest.Machine).Pmem, "disk": (*pmemtest.Machine).Disk,
	} {
		open := func(m *pmemtest.Machine) (*Store, error) {
			return openPaths(path(m, "log"), noSnapshot, never, wal.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)})
		}
		work := func(m *pmemtest.Machine) error {
			s, err := open(m)
			if err != nil {
				return err
			}
			for i, c := range changes {
				if err := s.write(c); err != nil {
					return errors.Join(err, s.Close())
				}
				m.Ack(i + 1)
			}
			return s.Close()
		}
		check := func(m *pmemtest.Machine, acked int) error {
			s, err := open(m)
			if err != nil {
				return err
			}
			defer s.Close()
			if got := s.All(); !maps.Equal(got, after[acked]) && !maps.Equal(got, after[min(acked+1, len(changes))]) {
				return fmt.Errorf("after %d changes the store holds %v, not %v", acked, got, after[acked])
			}
			return s.Set("after", "recovery")
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pmemtest.Run(t, pmemtest.Test{Work: work, Check: check, Faults: true, States: 300, Schedules: 1})
		})
	}
}
