package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) != "" {
		main()
	}
	os.Exit(m.Run())
}

func TestRecoversAndCleansUp(t *testing.T) {
	parent := t.TempDir()
	report, err := run(parent)
	require.NoError(t, err)
	assert.Regexp(t, `method: +\w+`, report)
	assert.NotContains(t, report, "auto")
	assert.Regexp(t, `[1-9]\d* a second`, report)
	assert.Regexp(t, `all [1-9]\d* that were acknowledged, and [0-8] that were in flight`, report)

	left, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestMissingDirectory(t *testing.T) {
	parent := filepath.Join(t.TempDir(), "typo")
	_, err := run(parent)
	assert.ErrorContains(t, err, parent)
}

func TestNoticesALostOrChangedRecord(t *testing.T) {
	log, err := wal.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer log.Close()
	_, err = log.Append([]byte("one"))
	require.NoError(t, err)

	assert.NoError(t, checkRecords(log, map[uint64]string{1: "one"}))
	assert.ErrorContains(t, checkRecords(log, map[uint64]string{1: "one", 2: "two"}), "only 1 of 2")
	assert.ErrorContains(t, checkRecords(log, map[uint64]string{1: "other"}), "only 0 of 1")
}
