//go:build linux

package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	mib         = 1 << 20
	keepWAL     = "wal_keep_size=1GB" // to compare with
	synchronous = "synchronous_standby_names=pg_receivewal"
)

// heavy marks a parallel test that -short leaves out.
func heavy(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
	t.Parallel()
}

func list(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func read(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return data
}

func write(t *testing.T, dir, name string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// digests describes each file's contents.
func digests(t *testing.T, dir string) map[string]string {
	t.Helper()
	sums := map[string]string{}
	for _, name := range list(t, dir) {
		sums[name] = fmt.Sprintf("%x", sha256.Sum256(read(t, dir, name)))
	}
	return sums
}

// requireBytes is require.Equal without a diff of megabytes.
func requireBytes(t *testing.T, want, got []byte, name string) {
	t.Helper()
	require.Equal(t, len(want), len(got), "size of %s", name) //nolint:testifylint // Len prints the bytes
	require.True(t, bytes.Equal(want, got), "%s has other bytes", name)
}

// emit writes n bytes of WAL and a commit that waits for no standby, and returns the end of the WAL.
func (pg *postgres) emit(n int) string {
	pg.t.Helper()
	return pg.sql("SET synchronous_commit = local",
		fmt.Sprintf("SELECT pg_logical_emit_message(true, 'test', repeat('x', %d))", n), "SELECT pg_current_wal_flush_lsn()")
}

func (pg *postgres) currentSegment() string {
	pg.t.Helper()
	return pg.sql("SELECT pg_walfile_name(pg_current_wal_flush_lsn())")
}

// awaitFlushed waits until the standby, and any other, has reported lsn as flushed.
func (pg *postgres) awaitFlushed(standby *process, lsn string) {
	pg.t.Helper()
	standby.await("it has flushed "+lsn, func() bool {
		return pg.sql("SELECT bool_and(coalesce(flush_lsn >= '"+lsn+"', false)) FROM pg_stat_replication") == "t"
	})
}

// finishSegment ends the current segment, and waits until the standby has it in dir.
func (pg *postgres) finishSegment(standby *process, dir string) (name string) {
	pg.t.Helper()
	pg.emit(1)
	name = pg.sql("SELECT pg_walfile_name(pg_switch_wal())")
	standby.await("it has finished "+name, func() bool { return exists(dir, name) || exists(dir, name+gzipSuffix) })
	return name
}

// requireCopy checks that dir has the server's segments from first to last, all of one timeline,
// with no .partial among them, and that pg_waldump reads them.
func requireCopy(t *testing.T, pg *postgres, dir, first, last string) {
	t.Helper()
	wal := filepath.Join(pg.data, "pg_wal")
	outside := func(name string) bool { return name < first || strings.TrimSuffix(name, partialSuffix) > last }
	names := slices.DeleteFunc(list(t, dir), outside)
	require.Subset(t, names, []string{first, last})
	require.Equal(t, slices.DeleteFunc(list(t, wal), outside), names)
	for _, name := range names {
		requireBytes(t, read(t, wal, name), read(t, dir, name), name)
	}
	require.Contains(t, pg.run("pg_waldump", "--rmgr=XLOG", "--path", dir, first, last), "SWITCH")
}

// baseBackup returns a server, not yet started, on a copy of this one.
func (pg *postgres) baseBackup(settings []string, args ...string) *postgres {
	pg.t.Helper()
	backup := emptyPostgres(pg.t, postgresOptions{settings: settings})
	args = append(args, "-D", backup.data, "--checkpoint=fast", "--no-sync", "--no-manifest")
	startProcess(pg.t, asOwner(pg.command("pg_basebackup", args...))).succeed()
	return backup
}

// readmeBlock returns the README's code block that has the given text.
func readmeBlock(t *testing.T, text string) string {
	t.Helper()
	for i, part := range strings.Split(string(read(t, ".", "README.md")), "```") {
		if _, block, _ := strings.Cut(part, "\n"); i%2 == 1 && strings.Contains(block, text) {
			return block
		}
	}
	t.Fatalf("the README has no block with %q", text)
	return ""
}

// decompress follows the README, if dir has compressed files.
func decompress(t *testing.T, dir string) {
	t.Helper()
	if slices.ContainsFunc(list(t, dir), func(name string) bool { return strings.Contains(name, gzipSuffix) }) {
		cmd := exec.Command("sh", "-c", strings.ReplaceAll(readmeBlock(t, "gunzip"), "16M", "1M"))
		cmd.Dir = dir
		startProcess(t, cmd).succeed()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
