package wal_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// A call that fails says nothing of the files, so no record may be given up for it.
func TestSalvageLosesNothingToAFailedCall(t *testing.T) {
	for name, damage := range map[string]func(t *testing.T, dir string){
		"a record": func(t *testing.T, dir string) {
			path, offset := placeOf(t, dir, numbered(7))
			xorByte(t, path, offset+40, 1)
		},
		"a header that the backup has too": func(t *testing.T, dir string) {
			path, _ := placeOf(t, dir, numbered(14))
			xorByte(t, path, 20, 1)
			xorByte(t, path, 30, 1)
		},
		"a segment":    func(t *testing.T, dir string) { require.NoError(t, os.Remove(segmentPaths(t, dir)[0])) },
		"control file": func(t *testing.T, dir string) { require.NoError(t, os.Remove(filepath.Join(dir, "control"))) },
	} {
		t.Run(name, func(t *testing.T) {
			root := testenv.MemDir(t)
			dir, backup := filepath.Join(root, "log"), filepath.Join(root, "backup")
			s := newScript(t, openLog(t, dir, wal.Options{SegmentSize: smallSegment})).add(9).addSized(smallSegment).add(3)
			require.NoError(t, s.log.Backup(t.Context(), backup, nil))
			require.NoError(t, s.add(1).log.Close())
			damage(t, dir)

			var callsLeft atomic.Int64
			spyfs.Intercept(t, root, func(spyfs.Call) error {
				if callsLeft.Add(-1) == 0 {
					return syscall.EMFILE
				}
				return nil
			})
			for failing := int64(1); callsLeft.Load() <= 0; failing++ {
				callsLeft.Store(failing)
				report, err := wal.Salvage(t.Context(), dir, nil, &wal.SalvageOptions{From: []string{backup}, DryRun: true})
				if err != nil {
					require.ErrorIs(t, err, syscall.EMFILE, "call %d", failing)
					continue
				}
				require.Empty(t, report.Lost, "call %d", failing)
				require.Equal(t, [2]uint64{s.first, s.next}, [2]uint64{report.First, report.Next}, "call %d", failing)
			}
		})
	}
}
