//go:build linux

package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// program starts one of the two receivers.
type program func(pg *postgres, args ...string) *process

func ourProgram(pg *postgres, args ...string) *process { return pg.receiver(nil, args...) }

func realProgram(pg *postgres, args ...string) *process {
	return pg.background("pg_receivewal", args...)
}

// withEachProgram holds this program and pg_receivewal to one test.
func withEachProgram(t *testing.T, test func(t *testing.T, start program)) {
	heavy(t)
	for name, start := range map[string]program{"ours": ourProgram, "real": realProgram} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start)
		})
	}
}

// fail waits for a failure, and returns the output.
func (p *process) fail() string {
	p.t.Helper()
	require.Positive(p.t, p.wait(), "exit status of %s", p.cmd)
	return p.output()
}

func TestFlagsThatNeedNoServer(t *testing.T) {
	withEachProgram(t, func(t *testing.T, start program) {
		pg := emptyPostgres(t, postgresOptions{})
		for _, flag := range []string{"-V", "--version"} {
			require.Regexp(t, `^pg_receivewal \(PostgreSQL\) \d+\.\d+( \(.*\))?\n$`, start(pg, flag).succeed())
		}
		for args, cause := range map[string]string{
			"--create-slot":                 "--slot",
			"--drop-slot":                   "--slot",
			"-Sa --create-slot --drop-slot": "--drop-slot",
			"--synchronous --no-sync":       "--no-sync",
			"-Z none:1":                     `"none"`,
			"-Z gzip:0":                     "level",
			"-Z 10":                         "level",
			"-Z gzip:fast":                  `"fast"`,
			"-Z bzip2":                      `"bzip2"`,
			"-Z zstd":                       "zstd",
		} {
			output := start(pg, append(strings.Fields(args), "-D", t.TempDir())...).fail()
			require.Contains(t, strings.ToLower(output), cause, args)
		}
	})
}

func TestHasEveryFlagOfPgReceivewal(t *testing.T) {
	t.Parallel()
	pg := emptyPostgres(t, postgresOptions{})
	help, count := ourProgram(pg, "--help").succeed(), 0
	for line := range strings.Lines(realProgram(pg, "--help").succeed()) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "-") {
			flags, _, _ := strings.Cut(line, "  ")
			flags, _, _ = strings.Cut(flags, "=")
			require.Contains(t, help, flags+" ")
			count++
		}
	}
	require.GreaterOrEqual(t, count, 20)
}

func TestCreateAndDropSlot(t *testing.T) {
	withEachProgram(t, func(t *testing.T, start program) {
		pg := startPostgres(t, postgresOptions{})
		const slots = "SELECT slot_name, slot_type, restart_lsn FROM pg_replication_slots"
		require.Empty(t, start(pg, "-S", "1st", "--create-slot").succeed())
		require.Equal(t, "1st|physical|", pg.sql(slots))
		require.Contains(t, start(pg, "-S", "1st", "--create-slot").fail(), "already exists")
		require.Empty(t, start(pg, "-S", "1st", "--create-slot", "--if-not-exists").succeed())
		require.Empty(t, start(pg, "-S", "1st", "--drop-slot").succeed())
		require.Empty(t, pg.sql(slots))
		require.Contains(t, start(pg, "-S", "1st", "--drop-slot", "--if-not-exists").fail(), "does not exist")
	})
}

func TestNoSyncLetsTheServerShutDown(t *testing.T) {
	withEachProgram(t, func(t *testing.T, start program) {
		pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL}}), t.TempDir()
		pg.sql("SELECT pg_create_physical_replication_slot('a', true)")
		first, r := pg.currentSegment(), start(pg, "-D", dir, "-Sa", "--no-sync", "-n", "-s0")
		requireCopy(t, pg, dir, first, pg.finishSegment(r, dir))
		last := pg.sql("SELECT pg_walfile_name('" + pg.emit(100) + "')")
		require.Zero(t, pg.stop(syscall.SIGINT))
		r.fail()
		require.FileExists(t, filepath.Join(dir, last+partialSuffix))
	})
}

func TestSharesACompressedDirectoryWithPgReceivewal(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous}}), t.TempDir()
	first, last := pg.currentSegment(), ""
	for _, start := range []program{ourProgram, realProgram, ourProgram} {
		r := start(pg, "-D", dir, "--compress=gzip:1", "--synchronous", "-n")
		pg.awaitSync(r)
		last = pg.finishSegment(r, dir)
		pg.awaitFlushed(r, pg.emit(1000))
		require.Zero(t, r.stop(syscall.SIGINT))
		require.Subset(t, list(t, dir), []string{last + ".gz", pg.currentSegment() + ".gz.partial"})
		pg.awaitNoStandby()
		pg.emit(mib) // so that only the directory says where to resume
	}
	decompress(t, dir)
	requireCopy(t, pg, dir, first, last)
}

func TestMissingSlotIsAnnouncedOrLeftUnmade(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{}), t.TempDir()
	const slots = "SELECT slot_name FROM pg_replication_slots"
	require.Contains(t, realProgram(pg, "-D", dir, "-S", "first", "-n").fail(), "does not exist")
	redo := pg.sql("CHECKPOINT", "SELECT redo_lsn FROM pg_control_checkpoint()")
	require.Contains(t, ourProgram(pg, "-D", dir, "-S", "first", "-E", pg.emit(1)).succeed(), "slot=first keeps_wal_from="+redo)
	pg.awaitNoStandby()
	require.Empty(t, ourProgram(pg, "-D", dir, "-S", "first", "-E", pg.emit(1)).succeed())
	pg.awaitNoStandby()

	// The server has the WAL, but the directory disagrees with it.
	other, partial := t.TempDir(), pg.currentSegment()+partialSuffix
	changed := read(t, dir, partial)
	changed[0] ^= 0x80
	write(t, other, partial, changed)
	require.Contains(t, ourProgram(pg, "-D", other, "-S", "second").fail(), "differs from ours")
	require.Equal(t, "first", pg.sql(slots))

	// The directory is ahead of the server.
	ahead := t.TempDir()
	write(t, ahead, "000000010000000100000000.partial", nil)
	require.Contains(t, ourProgram(pg, "-D", ahead, "-S", "second").fail(), "the server's WAL ends at")
	require.Equal(t, "first", pg.sql(slots))

	// The server has removed the WAL.
	ourProgram(pg, "-S", "first", "--drop-slot").succeed()
	pg.emit(3 * mib)
	pg.sql("CHECKPOINT", "CHECKPOINT", "SELECT pg_create_physical_replication_slot('old')")
	before := digests(t, dir)
	require.Contains(t, realProgram(pg, "-D", dir, "-S", "old", "-n").fail(), "has already been removed")
	for _, slot := range []string{"first", "old", ""} {
		pg.awaitNoStandby()
		r := ourProgram(pg, "-D", dir, "-S", slot)
		require.Equal(t, 1, r.wait())
		require.Contains(t, r.output(), "needs WAL that the server no longer has")
		require.Equal(t, "old", pg.sql(slots))
		require.Equal(t, before, digests(t, dir))
	}
}

func TestCutPartialIsSetAsideAndFetchedAgain(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL}}), t.TempDir()
	ourProgram(pg, "-D", dir, "-E", pg.emit(1)).succeed()
	name := pg.currentSegment()
	cut := read(t, dir, name+partialSuffix)[:5000]
	write(t, dir, name+partialSuffix, cut)
	require.Contains(t, realProgram(pg, "-D", dir, "-n").fail(), "5000 bytes")

	r := ourProgram(pg, "-D", dir)
	last := pg.finishSegment(r, dir)
	require.Zero(t, r.stop(syscall.SIGINT))
	aside := name + ".partial.aside"
	require.Contains(t, r.output(), aside)
	require.Equal(t, cut, read(t, dir, aside))
	require.NoError(t, os.Remove(filepath.Join(dir, aside)))
	requireCopy(t, pg, dir, name, last)
}

func TestModesFollowTheServerUnderAnyUmask(t *testing.T) {
	heavy(t)
	for _, test := range []struct {
		umask      string
		data, want fs.FileMode
	}{{"077", 0o750, 0o640}, {"000", 0o700, 0o600}} {
		pg := newPostgres(t, postgresOptions{settings: []string{keepWAL}})
		require.NoError(t, os.Chmod(pg.data, test.data))
		pg.start()
		end := pg.emit(1)
		pg.emit(1) // pg_receivewal stops only past its end position
		for _, path := range []string{must(os.Executable()), filepath.Join(postgresBin(), "pg_receivewal")} {
			for _, compression := range []string{"none", "gzip"} {
				dir := t.TempDir()
				cmd := exec.Command("sh", "-c", `umask $0 && exec "$@"`, test.umask, path, "-D", dir, "-n", "-E", end, "-Z", compression)
				cmd.Env = slices.Concat(os.Environ(), pg.env(), []string{receiverVar + "=1"})
				startProcess(t, cmd).succeed()
				require.NotEmpty(t, list(t, dir))
				for _, name := range list(t, dir) {
					require.Equal(t, test.want, must(os.Stat(filepath.Join(dir, name))).Mode(), "%s from %s", name, path)
				}
			}
		}
	}
}
