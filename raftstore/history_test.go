package raftstore_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func storeStep(first, last, term uint64, size int) func(*raftstore.Store) error {
	return func(s *raftstore.Store) error { return s.StoreLogs(storetest.Entries(first, last, term, size)) }
}

func deleteStep(low, high uint64) func(*raftstore.Store) error {
	return func(s *raftstore.Store) error { return s.DeleteRange(low, high) }
}

func termStep(term uint64) func(*raftstore.Store) error {
	return func(s *raftstore.Store) error { return s.SetUint64([]byte("CurrentTerm"), term) }
}

// history has every kind of change, each with what describe says after it.
var history = []struct {
	do    func(*raftstore.Store) error
	after string
}{
	{termStep(0), "term 0, 0 to 0:"},
	{storeStep(1, 3, 1, 10), "term 0, 1 to 3: 1@1 2@1 3@1"},
	{termStep(2), "term 2, 1 to 3: 1@1 2@1 3@1"},
	{deleteStep(3, 3), "term 2, 1 to 2: 1@1 2@1"},
	{storeStep(3, 3, 2, 40<<10), "term 2, 1 to 3: 1@1 2@1 3@2"},
	{storeStep(7, 7, 2, 40<<10), "term 2, 1 to 7: 1@1 2@1 3@2 7@2"},
	{deleteStep(1, 4), "term 2, 7 to 7: 7@2"},
	{storeStep(8, 8, 2, 10), "term 2, 7 to 8: 7@2 8@2"},
	{deleteStep(7, 8), "term 2, 0 to 0:"},
	{storeStep(5, 6, 3, 10), "term 2, 5 to 6: 5@3 6@3"},
	{termStep(3), "term 3, 5 to 6: 5@3 6@3"},
}

func describe(s *raftstore.Store) (string, error) {
	term, termErr := s.GetUint64([]byte("CurrentTerm"))
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	text, errs := fmt.Sprintf("term %d, %d to %d:", term, first, last), errors.Join(termErr, firstErr, lastErr)
	for index := range uint64(10) {
		var entry raft.Log
		if err := s.GetLog(index, &entry); err == nil {
			text += fmt.Sprintf(" %d@%d", index, entry.Term)
		} else if !errors.Is(err, raft.ErrLogNotFound) {
			errs = errors.Join(errs, err)
		}
	}
	return text, errs
}

// checkAround returns nil if the store is as step done of history left it, or as the next does.
func checkAround(s *raftstore.Store, done int) error {
	got, err := describe(s)
	if err == nil && got != history[done].after && got != history[min(done+1, len(history)-1)].after {
		err = fmt.Errorf("after %q the store holds %q", history[done].after, got)
	}
	return err
}

func TestPowerLossAroundAFailedWrite(t *testing.T) {
	for name, open := range map[string]func(*pmemtest.Machine) (*raftstore.Store, error){
		"disk": func(m *pmemtest.Machine) (*raftstore.Store, error) { return raftstore.Open(m.Disk("store"), nil) },
		"pmem": func(m *pmemtest.Machine) (*raftstore.Store, error) { return raftstore.Open(m.Pmem("store"), nil) },
		"packs": func(m *pmemtest.Machine) (*raftstore.Store, error) {
			opts := &wal.Options{Compression: wal.S2, Key: packing.Key(0)}
			defer clear(opts.Key)
			return raftstore.Open(m.Disk("store"), opts)
		},
		"buffer": func(m *pmemtest.Machine) (*raftstore.Store, error) {
			return raftstore.Open(m.Disk("store"), &wal.Options{BufferPath: m.Pmem("buffer"), BufferSize: 64 << 10})
		},
	} {
		t.Run(name, func(t *testing.T) {
			pmemtest.Run(t, pmemtest.Test{
				Faults: true, States: 400,
				Work: func(m *pmemtest.Machine) error {
					s, err := open(m)
					if err != nil {
						return err
					}
					defer s.Close()
					for i, step := range history {
						if step.do(s) != nil {
							if err := step.do(s); err != nil {
								t.Errorf("step %d failed twice for one fault: %v", i, err)
								return err
							}
						}
						m.Ack(i)
					}
					return nil
				},
				Check: func(m *pmemtest.Machine, acked int) error {
					s, err := open(m)
					if err != nil {
						return err
					}
					return errors.Join(checkAround(s, acked), s.Close())
				},
			})
		})
	}
}

// The fault begins at each write or sync in turn, and lasts for three tries of a change.
func TestALastingFaultAtEachWrite(t *testing.T) {
	for name, ops := range map[string][]string{
		"syncs":  {"fsync", "fdatasync", "msync", "syncdir"},
		"writes": {"write", "fallocate", "truncate", "rename", "remove"},
	} {
		for _, buffered := range []bool{false, true} {
			for start, reached := int64(1), true; reached; start++ {
				t.Run(fmt.Sprint(name, buffered, start), func(t *testing.T) {
					root, options := testenv.MemDir(t), wal.Options{Method: walfile.Fdatasync}
					if buffered {
						options.BufferPath, options.BufferSize = filepath.Join(root, "buffer"), 64<<10
					}
					var armed atomic.Bool
					var calls atomic.Int64
					spyfs.Intercept(t, root, func(c spyfs.Call) error {
						if armed.Load() && slices.Contains(ops, c.Op) && calls.Add(1) >= start {
							return syscall.EIO
						}
						return nil
					})
					reached = false
					s, err := raftstore.Open(filepath.Join(root, "store"), &options)
					require.NoError(t, err)
					defer s.Close()
					armed.Store(true)
					for i, step := range history {
						err := step.do(s)
						for try := 1; err != nil && try <= 3; try++ {
							require.NoError(t, checkAround(s, max(i-1, 0)))
							armed.Store(try < 3)
							err = step.do(s)
						}
						require.NoError(t, err)
						got, err := describe(s)
						require.NoError(t, err)
						require.Equal(t, step.after, got)
					}
					reached = calls.Load() >= start
				})
			}
		}
	}
}
