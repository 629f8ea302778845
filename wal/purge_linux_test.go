package wal_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestPurgeOnAFullDisk(t *testing.T) {
	for _, fileSystem := range []string{"tmpfs", "ext4"} {
		t.Run(fileSystem, func(t *testing.T) {
			testenv.OnSmallDisk(t, fileSystem, "", func(disk testenv.SmallDisk) {
				s := newPurgeScene(t, disk.Path("root"), wal.Options{}, false)
				s.add(secret, 200)
				s.dropBothEnds(50)
				first := s.add(secret, 200)
				s.add("live", 50)
				disk.Fill(t)
				_, err := s.log.Reserve(2 * smallSegment)
				require.NoError(t, err)
				disk.Fill(t)
				_, err = s.log.Reserve(8 * smallSegment)
				require.NoError(t, err)
				require.NoError(t, s.log.TruncateFront(first))
				disk.Fill(t)
				reserve, err := filepath.Glob(filepath.Join(s.dir, "reserve-*"))
				require.NoError(t, err)
				require.NotEmpty(t, withSecrets(t, reserve...))
				reserved := s.log.Stats().ReservedBytes

				link := disk.Path("link")
				require.NoError(t, os.Link(s.log.Segments()[0].Path, link))
				err = s.log.Purge(t.Context())
				require.ErrorIs(t, err, wal.ErrFull)
				require.ErrorIs(t, err, syscall.ENOSPC)
				require.NotEmpty(t, withSecrets(t, link))

				require.NoError(t, os.Remove(link))
				disk.Fill(t)
				require.NoError(t, s.log.Purge(t.Context()))
				assert.Empty(t, withSecrets(t, s.root))
				assert.GreaterOrEqual(t, s.log.Stats().ReservedBytes, reserved)
				disk.Fill(t)
				require.NoError(t, s.log.StartSegment(0))
				s.add("later", 10)
				assert.Len(t, readThrough(t, s.log).records, 60)
			})
		})
	}
}
