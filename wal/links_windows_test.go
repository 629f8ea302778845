package wal_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

// Package os counts no links on Windows, and a file without any is emptied or recycled.
func TestWindowsLeavesALinkedSegmentAlone(t *testing.T) {
	dir, records := t.TempDir(), sampleRecords(200)
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	appendAll(t, log, records)
	segments, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Link(segments[0], link))
	before := contentOf(t, link)

	require.NoError(t, log.TruncateFront(200))
	appendAll(t, log, records)
	require.NoError(t, log.Close())
	require.NoFileExists(t, segments[0])
	require.True(t, bytes.Equal(before, contentOf(t, link)), "the link's contents have changed")
}
